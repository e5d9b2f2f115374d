"""How the stage equations and their adjoint are solved."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from silva_bench.backends import Array, Backend, Map
from silva_bench.constructions.config import SolverConfig
from silva_bench.constructions.linear import transpose
from silva_bench.constructions.stage_chord import StageChord
from silva_bench.constructions.stages import Stages
from silva_bench.constructions.validation import require_count, require_number
from silva_bench.errors import InputError, require_choice
from silva_bench.solvers.chord import chord_linear, chord_root
from silva_bench.solvers.criteria import Linear, tolerance
from silva_bench.solvers.dense import solve_dense
from silva_bench.solvers.driver import State
from silva_bench.solvers.gmres import gmres
from silva_bench.solvers.narrow import worth_narrowing
from silva_bench.solvers.newton import DenseNewton, Krylov, KrylovNewton, Newton, find_root
from silva_bench.solvers.roots import Root
from silva_bench.solvers.status import Outcome, SolveReport, Supervisor

STAGE_SOLVERS = ("auto", "dense", "gmres")
DENSE_LINEAR_THRESHOLD = 128
MAX_CHORD_WIDTH = 1024
STAGE_REMEDY = "Check the inputs and that the system has index 1, take a smaller step, or raise max_iter."
ADJOINT_REMEDY = (
    "Use float64; under GMRES, raise linear_max_iter or linear_restart, or give a preconditioner."
)


@dataclass(frozen=True)
class StageSolver:
    """The settings of `SILVAImplicitDAEStep`; each is described in docs/dae.md."""

    max_iter: int = 150
    tol: float | None = None
    damping: float = 1.0
    ridge: float = 0.0
    linear_solver: str = "auto"
    dense_linear_threshold: int = DENSE_LINEAR_THRESHOLD
    linear_max_iter: int = 1000
    linear_tol: float | None = None
    linear_restart: int = 30
    preconditioner: Map | None = None
    on_failure: str = "raise"
    monitor: Callable[[SolveReport], None] | None = None

    def __post_init__(self) -> None:
        SolverConfig(max_iter=self.max_iter, tol=self.tol, on_failure=self.on_failure, monitor=self.monitor)
        require_choice("linear_solver", self.linear_solver, STAGE_SOLVERS)
        require_number("damping", self.damping, positive=True, most=1)
        require_number("ridge", self.ridge)
        require_count("dense_linear_threshold", self.dense_linear_threshold, least=0)
        require_count("linear_max_iter", self.linear_max_iter)
        require_count("linear_restart", self.linear_restart)
        if self.linear_tol is not None:
            require_number("linear_tol", self.linear_tol, positive=True, most=1)
        if self.preconditioner is not None and self.linear_solver == "dense":
            raise InputError("a preconditioner needs linear_solver='gmres'")

    def is_dense(self, unknowns: int) -> bool:
        if self.linear_solver == "auto":
            return unknowns <= self.dense_linear_threshold and self.preconditioner is None
        return self.linear_solver == "dense"

    def tries_chord(self, unknowns: int, solves: int) -> bool:
        """Whether `solves` stage systems are enough to repay a shared inverse."""
        plain = (self.linear_solver, self.damping, self.ridge, self.preconditioner) == ("auto", 1, 0, None)
        return (
            plain and min(solves, self.max_iter // 2) >= 4 and unknowns <= min(MAX_CHORD_WIDTH, 40 * solves)
        )

    def _preconditioner(
        self, be: Backend, chord: StageChord | None, like: Array, transposed: bool
    ) -> Map | None:
        if chord is not None:
            return lambda vector: chord.preconditioner(vector, transposed)
        given = None if self.preconditioner is None else be.vmap(self.preconditioner)
        return transpose(be, given, like) if transposed else given

    def _newton(self, root: Root, chord: StageChord | None) -> Newton:
        if self.is_dense(root.start.shape[1]):
            return DenseNewton(root, self.damping, self.ridge)
        inverse = self._preconditioner(root.be, chord, root.start, False)
        krylov = Krylov(self.linear_tol, self.linear_max_iter, self.linear_restart, inverse)
        return KrylovNewton(root, self.damping, self.ridge, krylov)

    def _forward(
        self, stages: Stages, root: Root, chord: StageChord | None, steps: Array
    ) -> tuple[Array, Array, Outcome, Array]:
        be, guess = root.be, root.be.stop_gradient(root.start)
        newton = self._newton(root, chord)

        def summary(state: State) -> tuple[Array, Array, Outcome]:
            return state.x, state.residual, state.outcome

        if chord is None:
            return *summary(find_root(newton, guess, self.max_iter)), None
        copies = chord.residual(*stages.arguments, guess)
        state, steps = chord_root(root, lambda r: chord.gain(r, False), copies, guess, steps, self.max_iter)

        def thorough() -> tuple[Array, Array, Outcome]:
            start = be.select(state.converged, state.x, guess)
            return summary(find_root(newton, start, self.max_iter, state.spent))

        return *be.cond(steps > 0, lambda: summary(state), thorough), steps

    def _thorough_adjoint(
        self, system: Linear, tol: float, chord: StageChord | None, transposed: bool
    ) -> tuple[Array, Outcome]:
        be, operator, rhs = system.be, system.product, system.rhs
        if self.is_dense(rhs.shape[1]):
            return solve_dense(be, operator, rhs, tol)
        inverse = self._preconditioner(be, chord, rhs, transposed)
        return gmres(be, operator, rhs, tol, self.linear_max_iter, self.linear_restart, inverse)

    def solve(
        self, stages: Stages, earlier_size: Array, chord: StageChord | None, steps: Array
    ) -> tuple[Array, Array, Outcome, Array]:
        """The differentiable root, its residual and outcome, and the chord `steps` for the next solve."""
        be, guess = stages.be, stages.guess()
        tol = tolerance(be, self.tol, guess)
        twice = stages.on_rows(lambda states: be.xp.concat([states, states]))
        root = Root(
            be,
            stages.residual,
            guess,
            tol,
            stages.differential_size,
            earlier_size=earlier_size,
            doubled=twice.residual,
        )
        found, residual, outcome, next_steps = be.detached(lambda: self._forward(stages, root, chord, steps))

        def solve_adjoint(product: Map, rhs: Array, transposed: bool) -> tuple[Array, Outcome]:
            system = Linear(be, lambda v: -product(v), rhs, tol, measures_floor=False)
            thorough = partial(self._thorough_adjoint, system, tol, chord, transposed)
            if chord is None:
                return thorough()
            if transposed and chord.pullback is not None:
                copies = chord.pullback(*stages.arguments, found, rhs)
            else:
                copies = be.specialize(product, rhs, worth_narrowing(be, rhs))
            state, served = chord_linear(
                system,
                lambda r: chord.gain(r, transposed),
                copies,
                next_steps + (next_steps > 0),
                self.linear_max_iter,
            )
            return be.cond(served > 0, lambda: state.answer, thorough)

        def adjoint(product: Map, rhs: Array, transposed: bool) -> Array:
            supervisor = Supervisor("adjoint", ADJOINT_REMEDY, self.on_failure, self.monitor)
            return supervisor.review(be, *solve_adjoint(product, rhs, transposed))

        u = Supervisor("stage", STAGE_REMEDY, self.on_failure, self.monitor).review(be, found, outcome)
        return be.implicit(stages.residual, u, adjoint, fixed_point=False), residual, outcome, next_steps
