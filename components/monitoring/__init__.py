"""A model after its release: the prediction log, drift in it, and its agreement with the signed reports."""
