"""A model on any data set: each finding's scores, a blind baseline, and subgroups."""
