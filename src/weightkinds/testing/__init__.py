"""The conformance kit: test a fitter, a family or a layout against known answers and laws."""

from weightkinds.testing.checks import Check
from weightkinds.testing.families import check_family, family_checks
from weightkinds.testing.fitters import check_fitter, fitter_checks
from weightkinds.testing.layouts import check_layout, layout_checks

__all__ = [
    "Check",
    "check_family",
    "check_fitter",
    "check_layout",
    "family_checks",
    "fitter_checks",
    "layout_checks",
]
