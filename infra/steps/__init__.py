"""Work that is done once and reused: what identifies a step, and where its results are kept."""
