"""Editing the decoder's draft into a report that states the reader's findings."""
