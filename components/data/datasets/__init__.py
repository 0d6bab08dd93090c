"""The layouts of the data sets, and the synthetic phantoms that imitate them."""
