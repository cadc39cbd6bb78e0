"""Generalised linear models: from a formula to a fitted model and its inference."""
