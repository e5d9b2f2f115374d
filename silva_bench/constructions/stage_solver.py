"""How the stage equations and their adjoint are solved."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from silva_bench.backends import Array, Backend, Map
from silva_bench.constructions.config import SolverConfig
from silva_bench.constructions.linear import transpose
from silva_bench.constructions.stage_branch import principal_root
from silva_bench.constructions.stage_chord import StageChord
from silva_bench.constructions.stages import Stages
from silva_bench.constructions.validation import require_count, require_number
from silva_bench.errors import InputError, require_choice
from silva_bench.solvers.auto.chord import chord_root, step_limit
from silva_bench.solvers.auto.chord_constants import (
    DIRECT_ADJOINT_WIDTH,
    MAX_WIDTH,
    MIN_SOLVES,
    WIDTH_PER_SOLVE,
)
from silva_bench.solvers.continuation import Found
from silva_bench.solvers.criteria import tolerance
from silva_bench.solvers.gmres import gmres
from silva_bench.solvers.refinement import refine, solve_directly
from silva_bench.solvers.root_newton import DirectSolver, KrylovSolver, Newton
from silva_bench.solvers.roots import Root
from silva_bench.solvers.status import CONVERGED, Outcome, SolveReport, Supervisor

STAGE_SOLVERS = ("auto", "dense", "gmres")
DENSE_LINEAR_THRESHOLD = 128
STAGE_REMEDY = (
    "Take a smaller step, or use integrate: the root that continues from h = 0 may fold or outgrow the step. "
    "If no step passes, the solution ends here or the index is above 1. For a spent budget, raise max_iter."
)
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

    @property
    def is_plain(self) -> bool:
        """Whether no option asks for a particular iteration, which a shortcut would then pass over."""
        return (self.damping, self.ridge, self.preconditioner) == (
            1,
            0,
            None,
        ) and self.linear_solver != "gmres"

    def tries_chord(self, unknowns: int, solves: int) -> bool:
        """Whether `solves` stage systems are enough to repay a shared inverse."""
        plain = self.is_plain and self.linear_solver == "auto"
        repaid = unknowns <= min(MAX_WIDTH, WIDTH_PER_SOLVE * solves)
        return plain and repaid and min(solves, self.max_iter // 2) >= MIN_SOLVES

    def supervisor(self, solve: str, remedy: str) -> Supervisor:
        return Supervisor(solve, remedy, self.on_failure, self.monitor)

    def _preconditioner(
        self, be: Backend, chord: StageChord | None, like: Array, transposed: bool
    ) -> Map | None:
        if chord is not None:
            return partial(chord.preconditioner, transposed)
        given = None if self.preconditioner is None else be.vmap(self.preconditioner)
        return transpose(be, given, like) if transposed else given

    def linear(self, dense: bool, preconditioner: Map | None = None) -> DirectSolver | KrylovSolver:
        if dense:
            return DirectSolver(self.ridge)
        return KrylovSolver(
            self.ridge, self.linear_tol, self.linear_max_iter, self.linear_restart, preconditioner
        )

    def stage_linear(
        self, be: Backend, u: Array, chord: StageChord | None = None
    ) -> DirectSolver | KrylovSolver:
        return self.linear(self.is_dense(u.shape[1]), self._preconditioner(be, chord, u, False))

    def solve(
        self, stages: Stages, typical: Array, rows: Array, chord: StageChord | None, steps: Array
    ) -> tuple[Found, Array]:
        """The root in the control mask `rows`, with no derivatives, and the next solve's chord `steps`."""
        be, guess = stages.be, stages.guess()
        root = Root(be, stages.residual, tolerance(be, self.tol, guess), typical)
        # An increment below the tolerance must still be taken, or a slow state would never move.
        newton = Newton(self.stage_linear(be, guess, chord), self.max_iter, self.damping, min_iter=1)
        if chord is None:
            return principal_root(newton, stages, root, rows), None

        def by_chord() -> tuple[Found, Array]:
            copy = chord.residual()(*stages.arguments, guess) if be.is_eager else root.residual
            return chord_root(root, partial(chord.inverse, False), copy, guess, rows, steps, self.max_iter)

        quick, steps = be.cond(steps > 0, by_chord, lambda: (Found.nothing(be, guess), steps))
        left = rows & ~quick.converged

        def by_newton() -> Found:
            found = principal_root(newton, stages, root, left)
            status = be.control.where(left, found.status, quick.status)
            x, residual = (be.select(left, *pair) for pair in zip(found[:2], quick[:2], strict=True))
            return Found(x, residual, status, quick.iterations + found.iterations)

        return be.cond(be.any_row(left), by_newton, lambda: quick), steps

    def _solve_linear(
        self, be: Backend, product: Map, rhs: Array, preconditioner: Callable[[], Map | None]
    ) -> tuple[Array, Outcome]:
        """Solve `rhs + product(x) = 0`."""
        tol = tolerance(be, self.tol, rhs)
        if self.is_dense(rhs.shape[1]):
            return solve_directly(be, product, rhs, tol)
        return gmres(
            be, lambda v: -product(v), rhs, tol, self.linear_max_iter, self.linear_restart, preconditioner()
        )

    def attach_root(self, be: Backend, residual: Map, root: Array) -> Array:
        """Give a `root` of equations other than the stages' its implicit derivatives."""

        def adjoint(product: Map, rhs: Array, transposed: bool) -> Array:
            solved = self._solve_linear(be, product, rhs, lambda: None)
            return self.supervisor("adjoint", ADJOINT_REMEDY).review(be, *solved)

        return be.implicit(residual, root, adjoint, fixed_point=False)

    def attach(
        self,
        stages: Stages,
        u: Array,
        chord: StageChord | None = None,
        steps: Array = None,
        inspect: Map | None = None,
    ) -> Array:
        """Give the root `u` of the stages its implicit derivatives."""
        be = stages.be

        def solve(product: Map, rhs: Array, transposed: bool) -> tuple[Array, Outcome]:
            thorough = partial(
                self._solve_linear,
                be,
                product,
                rhs,
                partial(self._preconditioner, be, chord, rhs, transposed),
            )
            if chord is None or u.shape[1] <= DIRECT_ADJOINT_WIDTH:
                return thorough()
            inverse, limit = partial(chord.inverse, transposed), step_limit(u.shape[1], self.linear_max_iter)
            # A norm takes fewer steps to meet than the worst entry took.
            quick = refine(be, product, inverse, rhs, tolerance(be, self.tol, u), steps - steps // 4, limit)
            return be.cond(be.any_row(quick[1].status != CONVERGED), thorough, lambda: quick)

        def adjoint(product: Map, rhs: Array, transposed: bool) -> Array:
            return self.supervisor("adjoint", ADJOINT_REMEDY).review(be, *solve(product, rhs, transposed))

        return be.implicit(stages.residual, u, adjoint, fixed_point=False, inspect=inspect)
