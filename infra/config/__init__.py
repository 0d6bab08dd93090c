"""Typed settings: their classes, the presets and variants, and how files and flags change them."""
