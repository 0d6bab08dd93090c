"""`glve listen`: receiving studies from a PACS, and sending Structured Reports back."""
