"""Check a table against a layout, and keep the two together as a `Dataset`."""

from weightkinds.validation.checking import check, validate
from weightkinds.validation.dataset import Dataset
from weightkinds.validation.models import with_layout
from weightkinds.validation.report import Report

__all__ = ["Dataset", "Report", "check", "validate", "with_layout"]
