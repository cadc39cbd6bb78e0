"""What follows from the coefficients: dispersion, covariance, residuals and tests."""
