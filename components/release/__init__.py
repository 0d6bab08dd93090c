"""Model versions: their packaging, lineage and cards, the gate, promotion and rollback."""
