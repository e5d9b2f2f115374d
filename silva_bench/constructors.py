"""The constructors that draw nothing at random, and so are the same in `torch` and `jax`."""

from collections.abc import Callable
from typing import Any, ClassVar

from silva_bench.backends import Map
from silva_bench.constructions import factor, layers
from silva_bench.constructions.config import SolverConfig
from silva_bench.constructions.dae import Integrator
from silva_bench.constructions.stage_solver import StageSolver
from silva_bench.constructions.tableaux import make_tableau
from silva_bench.constructions.validation import build_settings
from silva_bench.interface import with_options


class DAEStep(layers.DAELayer):
    @with_options(StageSolver)
    def __init__(
        self, tableau: str | None = None, *, a: Any = None, b: Any = None, c: Any = None, **options: Any
    ) -> None:
        super().__init__()
        self.integrator = Integrator(make_tableau(tableau, a, b, c), build_settings(StageSolver, **options))


class Factor(factor.Factor):
    def __init__(
        self,
        cell: Any,
        input_dim: int,
        state_dim: int,
        config: SolverConfig | None = None,
        initial_guess: Map | None = None,
    ) -> None:
        super().__init__()
        self.config = factor.checked_config(input_dim, state_dim, config)
        self.cell, self.initial_guess = cell, initial_guess
        self.input_dim, self.state_dim = input_dim, state_dim


class MirrorEquilibrium(layers.MirrorLayer):
    default_transition: ClassVar[Callable[[], Any]]

    def __init__(self, *, transition: Any = None, config: SolverConfig | None = None) -> None:
        super().__init__()
        self.transition = type(self).default_transition() if transition is None else transition
        self.config = config or SolverConfig()
