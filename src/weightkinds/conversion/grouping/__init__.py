"""Which rows have equal values."""
