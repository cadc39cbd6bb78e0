"""After the fit: averages, tests, profiles and influence, under the fit's own errors."""
