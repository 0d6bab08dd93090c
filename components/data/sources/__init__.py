"""Finding and opening what a user names: folders, archives and tables."""
