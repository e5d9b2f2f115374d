"""The settings of an equilibrium solve and of its gradient."""

from collections.abc import Callable
from dataclasses import dataclass

from silva_bench.constructions.validation import require_count, require_number
from silva_bench.errors import InputError, require_choice
from silva_bench.solvers.options import LINEAR_SOLVERS, SOLVERS, Options
from silva_bench.solvers.status import FAILURE_MODES, SolveReport, Supervisor

BACKWARD_MODES = ("implicit", "jfb", "shine", "phantom", "neumann", "unrolled")
MAX_HISTORY = 10_000


@dataclass(frozen=True)
class SolverConfig:
    """How an equilibrium is solved and differentiated.

    Args:
        solver: "auto", "picard", "anderson", "broyden", "newton" or "newton_krylov".
        tol: A row is done when its residual is at most this share of its state. By default it is 1e-10,
            or 1e-6 in float32, and each entry's estimated error must be small beside that entry too.
        max_iter: The budget of the forward solve.
        alpha: The damping of each step.
        history: The steps that Anderson or Broyden remembers.
        anderson_batch_dims: 1 if rows are independent, 0 for one coupled system; by default 1 if the
            state has two or more axes.
        backward_mode: "implicit", or the approximation "jfb", "shine", "phantom", "neumann" or "unrolled".
        backward_solver: "auto", "gmres", "picard" or "dense".
        backward_tol: The tolerance of the adjoint solve; `tol` if None.
        backward_max_iter: Its budget.
        restart: The length of a GMRES cycle.
        shine_refine_steps: The GMRES steps that refine the SHINE adjoint.
        phantom_steps: The terms of the phantom gradient.
        phantom_tau: Their damping.
        neumann_terms: The terms of the Neumann series.
        on_failure: "raise", or "warn" or "ignore" to return each row with its status.
        monitor: Called with a `SolveReport` after each solve.
    """

    solver: str = "auto"
    tol: float | None = None
    max_iter: int = 5000
    alpha: float = 1.0
    history: int | None = None
    anderson_batch_dims: int | None = None
    backward_mode: str = "implicit"
    backward_solver: str = "auto"
    backward_tol: float | None = None
    backward_max_iter: int = 5000
    restart: int = 30
    shine_refine_steps: int = 0
    phantom_steps: int = 5
    phantom_tau: float = 0.5
    neumann_terms: int = 5
    on_failure: str = "raise"
    monitor: Callable[[SolveReport], None] | None = None

    def __post_init__(self) -> None:
        require_choice("solver", self.solver, SOLVERS)
        require_choice("backward_mode", self.backward_mode, BACKWARD_MODES)
        require_choice("backward_solver", self.backward_solver, LINEAR_SOLVERS)
        require_choice("on_failure", self.on_failure, FAILURE_MODES)
        for name in ("max_iter", "backward_max_iter", "phantom_steps", "neumann_terms"):
            require_count(name, getattr(self, name))
        for name in ("tol", "backward_tol"):
            if getattr(self, name) is not None:
                require_number(name, getattr(self, name), most=1)
        require_number("alpha", self.alpha, positive=True, most=2)
        require_number("phantom_tau", self.phantom_tau, positive=True, most=1)
        require_count("restart", self.restart, most=MAX_HISTORY)
        require_count("shine_refine_steps", self.shine_refine_steps, least=0)
        if self.history is not None:
            require_count("history", self.history, most=MAX_HISTORY)
        if self.anderson_batch_dims is not None:
            require_count("anderson_batch_dims", self.anderson_batch_dims, least=0, most=1)
        if self.monitor is not None and not callable(self.monitor):
            raise InputError(f"monitor must be callable, not {self.monitor!r}")
        if self.solver not in ("auto", self.forward_solver):
            raise InputError(
                f"backward_mode={self.backward_mode!r} needs solver={self.forward_solver!r}, "
                f"not {self.solver!r}"
            )

    @property
    def forward_solver(self) -> str:
        return {"shine": "broyden", "unrolled": "picard"}.get(self.backward_mode, self.solver)

    @property
    def iterative_linear_solver(self) -> str:
        """Newton and Broyden find fixed points that repel plain steps, and so need GMRES after them."""
        return "gmres" if self.solver in ("broyden", "newton", "newton_krylov") else "auto"

    def forward_options(self, rounding_unit: float) -> Options:
        return Options(
            self.forward_solver,
            self.tol,
            self.max_iter,
            rounding_unit,
            self.alpha,
            self.history,
            self.restart,
        )

    def linear_options(self, solver: str, tol: float | None, max_iter: int, rounding_unit: float) -> Options:
        """For a linear system at the fixed point; a `tol` of None follows the forward solve's."""
        solver = self.iterative_linear_solver if solver == "auto" else solver
        return Options(
            solver, self.tol if tol is None else tol, max_iter, rounding_unit, restart=self.restart
        )

    def supervisor(self, solve: str, remedy: str) -> Supervisor:
        # The other methods find out by themselves whether rows are coupled.
        if self.anderson_batch_dims != 0 and (self.forward_solver, self.backward_solver) != ("auto", "auto"):
            remedy += " If the function mixes rows, set anderson_batch_dims=0."
        return Supervisor(solve, remedy, self.on_failure, self.monitor)
