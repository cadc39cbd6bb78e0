"""From validated rows to a likelihood: the rows that a model uses, its columns, and its sums."""
