"""Each problem's equations, once, over an array namespace `xp`, with its reference.

Importing a module below registers its problems. None imports a framework or SciPy.
"""

from silva_problems import (  # noqa: F401
    blocks,
    cells,
    dae_fields,
    dae_published,
    layers,
    sized_daes,
    sized_layers,
    stiff_odes,
    trained,
)
from silva_problems.daes import DaeProblem, Equations
from silva_problems.fixed_points import FixedPointProblem
from silva_problems.odes import OdeProblem
from silva_problems.registry import Problem, all_problems, register, registered

__all__ = [
    "DaeProblem",
    "Equations",
    "FixedPointProblem",
    "OdeProblem",
    "Problem",
    "all_problems",
    "register",
    "registered",
]
