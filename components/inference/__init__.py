"""From studies to predictions. Runs, the gate, audits and serving all use the one predictor here."""
