"""PyTorch modules: tensors in, tensors out. Here are the ids of the special tokens, which begin every vocabulary."""

PAD, START, END, UNKNOWN = range(4)
