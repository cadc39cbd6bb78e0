"""The rows of a model, and their likelihood."""
