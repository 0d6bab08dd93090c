"""Scores for each finding: predictions against the truth, with intervals. Runs and audits share them."""
