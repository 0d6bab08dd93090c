"""Report text: words, sentences, the scoring protocols and the finding labeller. It needs no PyTorch."""
