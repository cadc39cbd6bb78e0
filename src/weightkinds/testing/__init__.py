"""Prove a fitter against the worked examples and the laws."""

from weightkinds.testing.fitters import Check, check_fitter, fitter_checks

__all__ = ["Check", "check_fitter", "fitter_checks"]
