"""Solving a factor's residual r(x) = 0 for its input: as a root, by least squares, or regularised."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from silva_bench.backends import Array, Backend, Map
from silva_bench.constructions.config import SolverConfig
from silva_bench.constructions.validation import require_number
from silva_bench.errors import InputError, require_choice
from silva_bench.solvers.continuation import find_root, stand_in
from silva_bench.solvers.criteria import epsilon, probe_vector, tolerance
from silva_bench.solvers.dense import jacobians
from silva_bench.solvers.minimise import curvatures, descend
from silva_bench.solvers.refinement import solve_directly
from silva_bench.solvers.root_newton import DirectSolver, Newton
from silva_bench.solvers.roots import ROUNDING, Root
from silva_bench.solvers.singularity import is_singular
from silva_bench.solvers.status import CONVERGED, MAX_ITER, STALLED, Outcome, Supervisor, no_rows, publish

METHODS = ("root", "least_squares", "regularized")
REMEDY = "Check that the state is reachable and depends on every input, or give a warm_start."


class InputResult(NamedTuple):
    """`residual` belongs to the equations solved: for least squares, to the optimality condition."""

    x: Array
    converged: Array
    status: Array
    residual: Array
    iterations: Array


def require_well_posed(method: str, regularization: float, input_dim: int, state_dim: int) -> None:
    require_choice("method", method, METHODS)
    require_number("regularization", regularization)
    if regularization and method != "regularized":
        raise InputError("regularization needs method='regularized'")
    suited = "least_squares" if state_dim > input_dim else "regularized"
    if state_dim != input_dim and method != suited and not regularization:
        kind = "over" if state_dim > input_dim else "under"
        raise InputError(
            f"{state_dim} equations in {input_dim} unknowns are {kind}-determined; use method={suited!r}"
        )


@dataclass(frozen=True)
class _Inversion:
    """A method as a square system. With regularisation its unknowns are x and the multipliers r / weight."""

    be: Backend
    mismatch: Map
    z: Array
    width: int
    method: str
    weight: float

    def energy(self, x: Array) -> Array:
        xp = self.be.xp
        return (xp.sum(self.mismatch(x) ** 2, axis=1) + self.weight * xp.sum(x**2, axis=1)) / 2

    def gradient(self, x: Array) -> Array:
        value, pullback = self.be.vjp(self.mismatch, x)
        return pullback(value) + self.weight * x

    def residual(self, unknowns: Array) -> Array:
        if self.method != "regularized":
            return self.mismatch(unknowns) if self.method == "root" else -self.gradient(unknowns)
        # The multipliers keep the system well conditioned down to weight 0.
        x, multipliers = unknowns[:, : self.width], unknowns[:, self.width :]
        value, pullback = self.be.vjp(self.mismatch, x)
        return -self.be.xp.concat([x + pullback(multipliers), value - self.weight * multipliers], axis=1)

    def constant_terms(self, unknowns: Array) -> Array:
        be, x, size = self.be, unknowns[:, : self.width], abs(self.z)
        if self.method == "least_squares":
            return (size[:, None] @ abs(jacobians(be, self.mismatch, x)))[:, 0]
        return size if self.method == "root" else be.xp.concat([be.xp.zeros_like(x), size], axis=1)

    def start(self, x: Array, max_iter: int) -> tuple[Array, Array]:
        """Where Newton starts, and the iterations that it took to get there."""
        be, iterations = self.be, 0
        if self.method == "least_squares" or self.weight:
            x, iterations = descend(be, self.energy, self.gradient, x, max_iter)
        if self.method == "regularized":
            # Where the weight is tiny, r / weight is mostly the error of x.
            usable = self.weight > epsilon(be, x) ** 0.25
            x = be.xp.concat(
                [x, self.mismatch(x) / self.weight if usable else be.xp.zeros_like(self.z)], axis=1
            )
        return x, iterations

    def is_minimum(self, unknowns: Array) -> Array:
        """The second-order condition, by the inertia of the system's symmetric Jacobian."""
        be = self.be
        values = curvatures(be, -jacobians(be, self.residual, unknowns))[0]
        return be.to_control(be.xp.sum(values > 0, axis=1) == self.width)

    def solve(self, start: Array, tol: float, config: SolverConfig) -> tuple[Array, Outcome]:
        be = self.be
        start, spent = self.start(start, config.max_iter)
        root = Root(be, self.residual, tol, abs(start), self.constant_terms)
        newton = Newton(DirectSolver(), config.max_iter, min(config.alpha, 1))
        found = find_root(newton, root, start, be.control.ones(len(start), dtype=bool))
        rounding = (
            ROUNDING * epsilon(be, start) * root.terms(found.x, found.residual) * probe_vector(be, start)
        )
        sound = ~is_singular(be, self.residual, found.x, rounding, dense=True)
        if self.method != "root":
            sound = sound & self.is_minimum(found.x)
        status = be.control.where(found.converged & ~sound, STALLED, found.status).astype("int32")
        return found.x, found._replace(status=status, iterations=found.iterations + spent).outcome(be)


def solve_input(
    be: Backend,
    mismatch: Callable[[Array, Array], Array],
    z: Array,
    start: Array,
    method: str,
    regularization: float,
    config: SolverConfig,
) -> InputResult:
    """Solve `mismatch(x, z) = 0` for x by `method`."""
    tol, width, mismatch = tolerance(be, config.tol, z), start.shape[1], be.as_called(mismatch)

    if not len(z):
        return InputResult(start, *publish(be, no_rows(be), z, (0,)))

    def inversion(z: Array) -> _Inversion:
        return _Inversion(be, lambda x: mismatch(x, z), z, width, method, regularization)

    def adjoint(product: Map, rhs: Array, transposed: bool) -> Array:
        supervisor = Supervisor("adjoint", REMEDY, config.on_failure, config.monitor)
        return supervisor.review(be, *solve_directly(be, product, rhs, tol))

    found, outcome = be.detached(lambda: inversion(z).solve(be.stop_gradient(start), tol, config))
    supervisor = Supervisor("input", REMEDY, config.on_failure, config.monitor)
    found = supervisor.review(be, found, outcome)
    lost = (outcome.status != CONVERGED) & (outcome.status != MAX_ITER)
    sound = inversion(stand_in(be, lost, z)).residual
    recorded: list[Array] = []
    attached = be.implicit(
        sound, stand_in(be, lost, found), adjoint, fixed_point=False, inspect=recorded.append
    )
    if recorded:
        outcome = supervisor.confirm(be, found, recorded[0], outcome, epsilon(be, z))
    return InputResult(be.select(lost, found, attached)[:, :width], *publish(be, outcome, z, (len(z),)))
