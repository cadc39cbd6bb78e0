"""Grids of text cells, as delimited files and sheets both hold them, and their types."""
