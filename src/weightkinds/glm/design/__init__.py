"""The matrix that is never built, its basis, and separation."""
