"""A sweep's settings to try, and the ranking of its trials."""
