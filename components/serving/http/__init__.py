"""`glve serve`: the server, its page and its uploads."""
