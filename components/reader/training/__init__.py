"""Training a reader's members, and putting the reader together."""
