"""What a table holds, and how well some predictions match it."""

from weightkinds.description.describing import describe

__all__ = ["describe"]
