"""From a source that a user names to a manifest: finding its files, and reading its reports."""
