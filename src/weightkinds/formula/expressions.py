"""One factor of a formula, or a condition: its text, its tree, and the words for its failures."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from weightkinds.caching import cached_property
from weightkinds.display import printable, quote
from weightkinds.errors import InvalidModel
from weightkinds.formula.nodes import Categories, Column, Cut, Learner, Node
from weightkinds.formula.syntax import read
from weightkinds.formula.values import Undefined
from weightkinds.rules.violation import BadRows


@dataclass(frozen=True)
class Expression:
    """A column's name if `bare`, and otherwise Python syntax."""

    text: str
    bare: bool

    noun = "term"

    def __post_init__(self) -> None:
        with self.explained():
            self.columns  # noqa: B018 (reading the text refuses what is wrong with it)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.text, self.bare)

    @cached_property
    def root(self) -> Node:
        return Column(self.text) if self.bare else read(self.text)

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(n.name for n in self.root.walk() if isinstance(n, Column)))

    @cached_property
    def learners(self) -> list[Learner]:
        """The transforms that have something to learn, inner ones first."""
        return [n for n in self.root.walk() if isinstance(n, Learner) and not n.untaught.ready]

    @property
    def always_has_levels(self) -> bool:
        """A bare column has them only if it holds labels."""
        return isinstance(self.root, Categories | Cut)

    @contextmanager
    def explained(self, rows: int = 0) -> Iterator[None]:
        """Turn what goes wrong in work on this expression into errors that name it."""
        try:
            with np.errstate(all="ignore"):
                yield
        except Undefined as fault:
            if not self.columns:
                raise self._failure(f"it {fault.demand}") from None
            demand, marks = f"{quote(self.text)} {fault.demand}", np.broadcast_to(fault.marks, rows)
            raise BadRows(fault.rule, self.columns, demand, marks, fault.hint) from None
        except (TypeError, ValueError, ArithmeticError, NotImplementedError) as error:
            raise self._failure(printable(error).rstrip(".")) from error

    def _failure(self, reason: str) -> InvalidModel:
        return InvalidModel(f"The {self.noun} {quote(self.text)} cannot be computed: {reason}.")
