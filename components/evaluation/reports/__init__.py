"""Scores for the text of any system's reports, beside the blind baselines."""
