"""The native fitter. It uses only what any plugin can, and never builds the design."""

from weightkinds.families.registry import weightkinds_families
from weightkinds.glm.fitting.contract import Fitter, Solution, Support
from weightkinds.glm.fitting.newton import ascent
from weightkinds.glm.fitting.problem import Problem
from weightkinds.hooks import hookimpl


class _AnyFamily(Support):
    """It lists the built-in models, and covers a plugin's too."""

    def covers(self, family: str, link: str, *, offset: bool = False) -> bool:
        return True


class NativeFitter:
    name = "native"
    supports = _AnyFamily({(f.name, link) for f in weightkinds_families() for link in f.links})

    def solve(self, problem: Problem) -> Solution:
        trace = ascent(problem, problem.start, problem.require_estimable)
        return Solution(trace[-1], trace=trace)


@hookimpl
def weightkinds_fitters() -> list[Fitter]:
    return [NativeFitter()]
