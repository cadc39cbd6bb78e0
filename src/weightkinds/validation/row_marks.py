"""Which rows of a block break which rule, stored as bits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from weightkinds.blocks import Array
from weightkinds.errors import Unsupported


@dataclass(frozen=True)
class RowMarks:
    """The bad rows of one block, as bits, which keeps a report on billions of rows small.

    Attributes:
        by_rule: Each rule's code, with the rows for which it is the first broken rule. None if
            the rows have no positions.
    """

    n_rows: int
    n_broken: int
    by_rule: tuple[tuple[str, bytes], ...] | None

    @classmethod
    def of(cls, n_rows: int, masks: Sequence[tuple[str, Array]]) -> Self:
        """From each rule's code and mask. A row that several rules mark goes to the first."""
        by_rule = []
        n_broken = 0
        blamed: Any = np.uint8(0)
        for rule, mask in masks:
            bits = np.packbits(mask) & ~blamed
            if count := int(np.bitwise_count(bits).sum()):
                by_rule.append((rule, bits.tobytes()))
                n_broken += count
                blamed = blamed | bits
        return cls(n_rows, n_broken, tuple(by_rule))

    def masks(self) -> list[tuple[str, Array]]:
        """Each rule's code and mask. No row is in two masks."""
        if self.by_rule is None:
            raise Unsupported(
                "The rows of a database or a query have no positions.\n"
                "Hint: use scan.rejects() and scan.set_aside()."
            )
        return [
            (rule, np.unpackbits(np.frombuffer(bits, np.uint8), count=self.n_rows).view(bool))
            for rule, bits in self.by_rule
        ]
