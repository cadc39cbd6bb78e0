"""The families: what a likelihood makes of a record."""
