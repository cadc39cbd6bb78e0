"""The language of filter conditions and formula terms, and when two values are the same."""
