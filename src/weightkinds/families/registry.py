"""The families that are built in or installed, and the choice of one for some records."""

import sys
from typing import Any

from weightkinds.display import cell, kind_of, listing
from weightkinds.errors import InvalidModel
from weightkinds.families.base import Family
from weightkinds.families.beta_binomial import BetaBinomial
from weightkinds.families.binomial import Binomial
from weightkinds.families.multinomial import Multinomial
from weightkinds.families.negative_binomial import NegativeBinomial
from weightkinds.families.ordinal import Ordinal
from weightkinds.families.poisson import Poisson
from weightkinds.families.power import Gamma, Gaussian, InverseGaussian
from weightkinds.families.tweedie import Tweedie
from weightkinds.hooks import Registry, hookimpl
from weightkinds.records import Records


@hookimpl
def weightkinds_families() -> list[Family]:
    """The built-in families. The first that takes a kind of record is that kind's default."""
    return [
        Binomial(),
        Tweedie(),
        Poisson(),
        Gaussian(),
        Gamma(),
        InverseGaussian(),
        NegativeBinomial(),
        BetaBinomial(),
        Ordinal(),
        Multinomial(),
    ]


def _checked(family: Any) -> Family:
    if isinstance(family, type) and issubclass(family, Family):
        raise InvalidModel(f"A family is an instance: write {family.__name__}().")
    if not isinstance(family, Family):
        raise InvalidModel(f"Expected a family's name, or a family, not {kind_of(family)}.")
    return family


FAMILIES: Registry[Family] = Registry(
    "weightkinds_families",
    "family",
    built_in=lambda: sys.modules[__name__],
    name_of=lambda family: _checked(family).name,
    error=InvalidModel,
)


def choose(family: str | Family | None, records: Records, owner: str) -> Family:
    """The family that was asked for, or the default for these records.

    Args:
        family: A name, a family, or None.
        records: The data's records.
        owner: What to call the data in a message.

    Raises:
        InvalidModel: If the family is unknown, or cannot model these records.
    """
    if family is None:
        found = next((each for each in weightkinds_families() if each.takes(records)), None)
    elif isinstance(family, str):
        found = FAMILIES.get(family)
    else:
        found = _checked(family)
    if found is not None and found.takes(records):
        return found.for_records(records)
    suitable = [name for name, each in FAMILIES.working().items() if each.takes(records)]
    if family is None and suitable:
        return choose(suitable[0], records, owner)
    choice = f"one of {listing(suitable)}" if len(suitable) > 1 else listing(suitable)
    asked = found.name if found else family
    raise InvalidModel(f"family= must be {choice} for {owner}, not {cell(asked)}.")
