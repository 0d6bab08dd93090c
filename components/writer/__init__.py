"""The writer words a report: GLVE + CEDT drafts it, and an editor fits the draft to the reader's findings."""
