"""A researcher's view: runs compared by seeds, results as DataFrames, and a model in a notebook."""
