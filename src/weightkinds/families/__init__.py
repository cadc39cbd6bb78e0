"""The families (response distributions) and links, and the classes needed to write a family.

>>> wk.families.Poisson().links
('log',)
"""

from weightkinds.families.base import Family, Local, Parameter
from weightkinds.families.beta_binomial import BetaBinomial
from weightkinds.families.binomial import Binomial
from weightkinds.families.links import Link
from weightkinds.families.multinomial import Multinomial
from weightkinds.families.negative_binomial import NegativeBinomial
from weightkinds.families.ordinal import Ordinal
from weightkinds.families.poisson import Poisson
from weightkinds.families.power import Gamma, Gaussian, InverseGaussian
from weightkinds.families.response import Response
from weightkinds.families.tweedie import Tweedie

__all__ = [
    "BetaBinomial",
    "Binomial",
    "Family",
    "Gamma",
    "Gaussian",
    "InverseGaussian",
    "Link",
    "Local",
    "Multinomial",
    "NegativeBinomial",
    "Ordinal",
    "Parameter",
    "Poisson",
    "Response",
    "Tweedie",
]
