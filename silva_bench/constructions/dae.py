"""The implicit Runge-Kutta step for index-1 DAEs y' = f(y, z), 0 = g(y, z), and its rollout."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from silva_bench.backends import Array, Backend, Map
from silva_bench.constructions.config import SolverConfig
from silva_bench.constructions.linear import transpose
from silva_bench.constructions.stages import Field, Stages, System
from silva_bench.constructions.tableaux import Tableau
from silva_bench.constructions.validation import require_count, require_like, require_number, require_real
from silva_bench.errors import InputError, require_choice
from silva_bench.solvers.criteria import Root, tolerance
from silva_bench.solvers.dense import solve_dense
from silva_bench.solvers.gmres import gmres
from silva_bench.solvers.newton import DenseNewton, Krylov, KrylovNewton, Newton, find_root, unfactored
from silva_bench.solvers.singularity import is_singular
from silva_bench.solvers.status import Outcome, SolveReport, Status, Supervisor, publish

STAGE_SOLVERS = ("auto", "dense", "gmres")
DENSE_LINEAR_THRESHOLD = 128
STAGE_REMEDY = "Check the inputs and that the system has index 1, take a smaller step, or raise max_iter."
ADJOINT_REMEDY = (
    "Raise linear_max_iter or linear_restart, give a preconditioner, or use linear_solver='dense'."
)


class DAEStepResult(NamedTuple):
    """From `constraint` on, one value per sample. Both residuals are largest absolute entries."""

    differential: Array
    algebraic: Array
    stage_differential: Array
    stage_algebraic: Array
    constraint: Array
    converged: Array
    status: Array
    residual: Array
    iterations: Array


class DAERollout(NamedTuple):
    """States are `(len(times), batch, n)`; the reports are `(len(times) - 1, batch)`."""

    differential: Array
    algebraic: Array
    constraint: Array
    converged: Array
    status: Array
    residual: Array
    iterations: Array


class _Carry(NamedTuple):
    y: Array
    z: Array
    factors: Any
    largest: Array


@dataclass(frozen=True)
class Integrator:
    """The settings of `SILVAImplicitDAEStep`; each is described in docs/constructions.md."""

    tableau: Tableau
    max_iter: int = 50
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

    def _is_dense(self, u: Array) -> bool:
        if self.linear_solver == "auto":
            return u.shape[1] <= self.dense_linear_threshold and self.preconditioner is None
        return self.linear_solver == "dense"

    def _supervisor(self, solve: str, remedy: str) -> Supervisor:
        return Supervisor(solve, remedy, self.on_failure, self.monitor)

    def _begin(self, system: System, y: Array, z: Array) -> _Carry:
        be = system.be
        require_real(be, "the differential state", y, (None, None))
        if z is None or (be.is_array(z) and tuple(z.shape) == (len(y), 0)):
            if system.constraint is not None:
                raise InputError("a constraint needs an algebraic state")
            z = y[:, :0]
        elif system.constraint is None:
            raise InputError("an algebraic state needs a constraint")
        else:
            require_like(be, "the algebraic state", z, y, (len(y), None))
        u = Stages(system, self.tableau, y, z, 0.0, 0.0).guess()
        return _Carry(y, z, unfactored(be, u) if self._is_dense(u) else (), be.zeros((len(y), 1), y))

    def _advance(
        self, system: System, carry: _Carry, time: Array, step_size: Array
    ) -> tuple[_Carry, tuple[Array, ...]]:
        be, xp = system.be, system.be.xp
        stages = Stages(system, self.tableau, carry.y, carry.z, time, step_size)
        tol, dense = tolerance(be, self.tol, carry.y), bool(carry.factors)
        inverse = None if self.preconditioner is None else be.vmap(self.preconditioner)

        def solve() -> tuple[Array, Outcome, Array, Any]:
            root = Root(be, stages.residual, tol, stages.differential_size, earlier_size=carry.largest)
            method: Newton
            if dense:
                method = DenseNewton(root, self.damping, self.ridge, carry.factors)
            else:
                krylov = Krylov(self.linear_tol, self.linear_max_iter, self.linear_restart, inverse)
                method = KrylovNewton(root, self.damping, self.ridge, krylov)
            state, factors = find_root(method, stages.guess(), self.max_iter)
            width = carry.z.shape[1]
            violation = xp.max(abs(state.residual[:, -width:]), axis=1) if width else 0 * state.residual[:, 0]
            return state.x, state.outcome, violation, factors

        def adjoint(product: Map, rhs: Array, transposed: bool) -> Array:
            if dense:
                solved = solve_dense(be, lambda v: -product(v), rhs, tol)
            else:
                approximate = transpose(be, inverse, rhs) if transposed else inverse
                solved = gmres(
                    be,
                    lambda v: -product(v),
                    rhs,
                    tol,
                    self.linear_max_iter,
                    self.linear_restart,
                    approximate,
                )
            return self._supervisor("adjoint", ADJOINT_REMEDY).review(be, *solved)

        u, outcome, violation, factors = be.detached(solve)
        u = self._supervisor("stage", STAGE_REMEDY).review(be, u, outcome)
        largest = xp.maximum(carry.largest, xp.max(abs(be.stop_gradient(u)), axis=1, keepdims=True))
        stage_y, all_z = stages.unpack(be.implicit(stages.residual, u, adjoint, fixed_point=False))
        end = _Carry(stages.endpoint(stage_y, all_z)[:, 0], all_z[:, -1], factors, largest)
        return end, (end.y, end.z, stage_y, all_z[:, :-1], violation, *publish(be, outcome, u, (len(u),)))

    def _check_index(self, system: System, step: DAEStepResult, time: Array, dense: bool) -> DAEStepResult:
        """A ridge, GMRES or a start at the root would each get past a singular constraint unnoticed."""
        if system.constraint is None:
            return step
        be, y = system.be, step.differential[:, None]

        def outcome() -> Outcome:
            singular = is_singular(
                be, lambda z: system.violations(time, y, z[:, None])[:, 0], step.algebraic, dense
            )
            status, residual, iterations = (
                be.to_control(a) for a in (step.status, step.residual, step.iterations)
            )
            status = be.control.where(singular & (status == Status.CONVERGED), int(Status.SINGULAR), status)
            return Outcome(status, residual, iterations)

        checked = be.detached(outcome)
        only_singular = checked._replace(status=checked.status * (checked.status == Status.SINGULAR))
        supervisor = Supervisor("stage", "Differentiate the constraint to lower the index.", self.on_failure)
        one = supervisor.review(be, be.constant(1.0, y), only_singular)
        converged, status, _, _ = publish(be, checked, y, (len(y),))
        return step._replace(
            differential=step.differential * one,
            algebraic=step.algebraic * one,
            converged=converged,
            status=status,
        )

    def step(
        self,
        be: Backend,
        y: Array,
        z: Array,
        step_size: Any,
        dynamics: Field,
        constraint: Field | None,
        time: Any,
    ) -> DAEStepResult:
        system = System(be, dynamics, constraint, time is not None)
        carry = self._begin(system, y, z)
        step_size, time = (
            _scalar(be, "step_size", step_size, y),
            _scalar(be, "time", 0 if time is None else time, y),
        )
        step = DAEStepResult(*self._advance(system, carry, time, step_size)[1])
        return self._check_index(system, step, time + step_size, bool(carry.factors))

    def rollout(
        self,
        be: Backend,
        y: Array,
        z: Array,
        times: Any,
        dynamics: Field,
        constraint: Field | None,
        time_dependent: bool,
    ) -> DAERollout:
        xp = be.xp
        system = System(be, dynamics, constraint, time_dependent)
        carry = self._begin(system, y, z)
        times = be.constant(times, y)
        if times.ndim != 1 or len(times) < 2:
            raise InputError(
                f"times must be a vector of at least two times, not of shape {tuple(times.shape)}"
            )

        def advance(carry: _Carry, interval: tuple[Array, Array]) -> tuple[_Carry, tuple[Array, ...]]:
            carry, (y, z, _, _, *reports) = self._advance(system, carry, *interval)
            return carry, (y, z, *reports)

        ys, zs, *reports = be.scan(advance, carry, (times[:-1], times[1:] - times[:-1]))[1]
        last = DAEStepResult(ys[-1], zs[-1], None, None, *(report[-1] for report in reports))
        last = self._check_index(system, last, times[-1], bool(carry.factors))
        ends = (last.differential, last.algebraic, last.converged, last.status)
        ys, zs, converged, status = (
            xp.concat([column[:-1], end[None]])
            for column, end in zip((ys, zs, *reports[1:3]), ends, strict=True)
        )
        ys, zs = xp.concat([carry.y[None], ys]), xp.concat([carry.z[None], zs])
        return DAERollout(ys, zs, reports[0], converged, status, *reports[3:])


def _scalar(be: Backend, name: str, value: Any, like: Array) -> Array:
    array = be.constant(value, like)
    if any(size != 1 for size in array.shape):
        raise InputError(f"{name} must be one number, not of shape {tuple(array.shape)}")
    return array.reshape(())
