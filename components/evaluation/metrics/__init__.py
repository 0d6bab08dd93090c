"""Each metric, as statistics for each study that a bootstrap can resample."""
