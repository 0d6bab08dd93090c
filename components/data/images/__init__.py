"""Decoding image files, telling their view, and caching their pixels."""
