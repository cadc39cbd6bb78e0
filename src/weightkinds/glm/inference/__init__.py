"""Inference after a fit: standard errors, degrees of freedom, tests, margins and residuals."""
