"""The reader: an ensemble of classifiers that gives each finding a probability, and its calibration."""
