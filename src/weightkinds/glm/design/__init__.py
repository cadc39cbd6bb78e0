"""Linear algebra on the design matrix: its products, its rank, and separation."""
