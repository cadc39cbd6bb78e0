"""The native fitter. It uses only the public contract, and never builds the design matrix."""

from weightkinds.families.registry import weightkinds_families
from weightkinds.glm.fitting.contract import Fitter, Solution, Support
from weightkinds.glm.fitting.problem import Problem
from weightkinds.hooks import hookimpl


class NativeFitter:
    name = "native"
    supports = Support(
        models={(family.name, link) for family in weightkinds_families() for link in family.links},
        streams=True,
        any_family=True,
    )

    def solve(self, problem: Problem) -> Solution:
        trace = problem.maximise()
        return Solution(trace[-1], trace=trace)


@hookimpl
def weightkinds_fitters() -> list[Fitter]:
    return [NativeFitter()]
