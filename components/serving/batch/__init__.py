"""`glve predict` and `glve rexrank`: finding many studies, and writing their results."""
