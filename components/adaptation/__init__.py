"""Adapting a stored reader to a site, from a few hundred labelled studies and without training its networks."""
