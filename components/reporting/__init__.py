"""Results for people to read: terminal text, the paper's tables and the report page."""
