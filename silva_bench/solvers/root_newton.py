"""Newton's method for a nearby root, stopped by its corrections.

P. Deuflhard, Newton Methods for Nonlinear Problems (Springer, 2004), section 2.1: the ordinary and the
simplified method in their error-oriented form. There is no line search; `continuation` reaches far roots.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.criteria import epsilon, ratio
from silva_bench.solvers.dense import jacobians, require_dense_size
from silva_bench.solvers.driver import column
from silva_bench.solvers.gmres import gmres
from silva_bench.solvers.roots import (
    LARGEST_NOISE,
    ROUNDING,
    TIGHTEST,
    Root,
    entry_sizes,
    largest,
    largest_each,
)
from silva_bench.solvers.status import CONVERGED, MAX_ITER, NON_FINITE, STALLED

CONTRACTION = 0.5
"""The slowest rate at which a Jacobian still describes the equations (Deuflhard's monitor)."""
NEARLY_LINEAR = 1 / 16
"""A first contraction this fast needs no second one to confirm it."""
NO_PROGRESS = 0.99
"""Newton creeps down an exponential at a rate of 1, and towards the root of x^p at 1 - 1/p."""
SETBACKS = 4
"""Full Newton steps without progress before a row is given up. Crossing a kink costs one."""
FORCING = 1e-4
"""The tolerance of GMRES on a correction. Tighter is wasted while the Jacobian is reused."""
CHECK_FORCING = 0.1
"""The same on a correction that will probably only confirm the root."""
CANCELLATION = 256
"""In units of eps: the error left by constants that cancel inside an equation, as in exp(z) - 1."""

Factors = tuple[Array, ...]


@dataclass(frozen=True)
class DirectSolver:
    """Corrections by LU. The factors start with minus the residual's Jacobians."""

    ridge: float = 0.0
    reuse_rate = 0.15
    """A factorisation is kept while it contracts this fast: a new one costs about as much as six steps."""

    def blank(self, be: Backend, x: Array) -> Factors:
        rows, width = require_dense_size(x)
        matrices = be.zeros((rows, width, width), x)
        return matrices, matrices, be.xp.ones_like(x, dtype=be.xp.int32)

    def factor(self, be: Backend, residual: Map, x: Array) -> Factors:
        matrices, identity = -jacobians(be, residual, x), be.eye(x.shape[1], x.shape[1], x)
        # An infinite slope, as of a square root at zero, is left by a plain step.
        matrices = be.xp.where(be.xp.isfinite(matrices), matrices, identity)
        return matrices, *be.lu_factor(matrices + self.ridge * identity if self.ridge else matrices)

    def solve(self, be: Backend, residual: Map, factors: Any, rhs: Array, tol: Array = None) -> Array:
        return be.lu_solve(factors[1:], rhs)


@dataclass(frozen=True)
class KrylovSolver:
    """Corrections by GMRES. The factors are the point at which the residual is linearised."""

    ridge: float = 0.0
    tol: float | None = None
    max_iter: int = 1000
    restart: int = 30
    preconditioner: Map | None = None
    reuse_rate = 0.0

    def blank(self, be: Backend, x: Array) -> Factors:
        return (x,)

    def factor(self, be: Backend, residual: Map, x: Array) -> Factors:
        return (x,)

    def solve(self, be: Backend, residual: Map, factors: Any, rhs: Array, tol: Array = 1e-2) -> Array:
        return self.invert(be, be.linearize(residual, factors[0])[1], rhs, tol)

    def invert(self, be: Backend, product: Map, rhs: Array, tol: Array) -> Array:
        """The correction for the residual `rhs`, where `product` applies the Jacobian."""
        operator = (lambda v: self.ridge * v - product(v)) if self.ridge else (lambda v: -product(v))
        settings = self.tol or tol, self.max_iter, self.restart, self.preconditioner
        step, outcome = gmres(be, operator, rhs, *settings)
        return be.select(outcome.status == NON_FINITE, rhs, step)


LinearSolver = DirectSolver | KrylovSolver


class Iterate(NamedTuple):
    x: Array
    residual: Array
    terms: Array
    correction: Array
    """The last one taken or, once a row has stopped, the next."""
    factors: Factors
    stale: Array
    strayed: Array
    """Whether the Jacobian at the start failed to lead to the root, which may then be any root."""
    setbacks: Array
    iterations: Array
    status: Array
    running: Array


@dataclass(frozen=True)
class Newton:
    solver: LinearSolver
    max_iter: int
    damping: float = 1.0
    min_iter: int = 0

    def __call__(self, root: Root, start: Array, rows: Array, patient: Array = True) -> Iterate:
        """Iterate from `start` in the control mask `rows`. Only `patient` rows get over several setbacks."""
        be, zero = root.be, root.be.xp.zeros_like(start)
        count = be.control.zeros_like(rows, dtype="int32")
        factors = self.solver.blank(be, start)
        setbacks = be.control.where(patient, count, SETBACKS - 1)
        first = Iterate(
            start, zero, zero, zero, factors, rows, count > 0, setbacks, count, count + MAX_ITER, rows
        )
        end = be.while_loop(lambda at: be.any_row(at.running), lambda at: self._step(root, start, at), first)
        stalled = end.status == STALLED

        def excuse_noise() -> tuple[Array, Array]:
            noise = stalled & self._is_noise(root, end)
            # A move that is itself among the noise has no branches to tell apart.
            unmoved = noise & (largest(be, end.x - start) <= CANCELLATION * epsilon(be, start))
            return be.control.where(noise, CONVERGED, end.status).astype("int32"), end.strayed & ~unmoved

        status, strayed = be.cond(be.any_row(stalled), excuse_noise, lambda: (end.status, end.strayed))
        return end._replace(status=status, strayed=strayed)

    def _correction(self, root: Root, at: Iterate, residual: Array) -> tuple[Array, Factors]:
        be, xp, solver = root.be, root.be.xp, self.solver

        def refreshed() -> Factors:
            pairs = zip(solver.factor(be, root.residual, at.x), at.factors, strict=True)
            return tuple(be.select(at.stale, *pair) for pair in pairs)

        factors = be.cond(be.any_row(at.stale), refreshed, lambda: at.factors)
        if isinstance(solver, DirectSolver):
            return solver.solve(be, root.residual, factors, residual), factors
        # GMRES lowers a 2-norm, in which the noise of large equations would hide what is left of small ones.
        unit = epsilon(be, at.x) * at.terms
        unmet = xp.any(abs(residual) > ROUNDING * unit, axis=1, keepdims=True)
        rhs = be.select(
            at.running, xp.where(unmet & (abs(residual) < TIGHTEST * unit), 0, residual), 0 * unit
        )
        defect, size = largest_each(be, residual, at.x)
        tol = be.control.where(defect <= root.tol * size, CHECK_FORCING, FORCING).astype(size.dtype)
        return solver.solve(be, root.residual, factors, rhs, tol), factors

    def _step(self, root: Root, start: Array, at: Iterate) -> Iterate:
        be, control, damping, eps = root.be, root.be.control, self.damping, epsilon(root.be, start)
        residual = root.residual(at.x)
        correction, factors = self._correction(root, at, residual)

        sizes, first, fresh = entry_sizes(be, at.x, start), at.iterations == 0, at.stale
        surprise = correction if damping == 1 else (correction - (1 - damping) * at.correction) / damping
        now, before, relative, length, size, defect, origin, typical = largest_each(
            be,
            *(v / sizes for v in (surprise, at.correction, correction)),
            correction,
            at.x,
            residual,
            start,
            root.typical,
        )
        rate = control.where(first, 0, ratio(be, now, before))
        contracts = rate <= CONTRACTION

        def judged() -> tuple[Array, Array, Array]:
            terms = root.terms(at.x, residual)
            accuracy = root.accuracy(at.x, residual, terms, correction, rate)
            return terms, accuracy.error_ratio <= 1, accuracy.at_floor

        noisy = ~contracts & (length <= LARGEST_NOISE * control.maximum(size, typical))
        close = at.running & ((relative <= root.tol) | (length <= TIGHTEST * eps * size) | noisy)
        # Judging costs two evaluations of the batch, so a row that is close waits for the others.
        urgent = at.running & (~contracts | (at.iterations >= self.max_iter))
        waits = close & be.any_row(at.running & ~close) & ~be.any_row(urgent)
        close = close & ~waits
        terms, accurate, at_floor = be.cond(be.any_row(close), judged, lambda: (at.terms, close, close))
        # No relative tolerance can be met on the way to a root at zero, so the start sets the scale there.
        vanished = contracts & (size + length < eps**2 * origin)
        converged = (close & (accurate | (at_floor & fresh & ~contracts))) | vanished
        converged = (converged & (at.iterations >= self.min_iter)) | (defect == 0)

        setbacks = at.setbacks + (fresh & ~(rate < NO_PROGRESS))
        # For a singular Jacobian, LU gives a correction that is not finite, and GMRES gives none.
        singular = fresh & (~control.isfinite(length) | (close & ~accurate & (length == 0)))
        stalled = ~control.isfinite(defect) | singular | (setbacks > SETBACKS)
        failure = control.where(
            first & ~control.isfinite(defect), NON_FINITE, control.where(stalled, STALLED, MAX_ITER)
        )
        status = control.where(at.running, control.where(converged, CONVERGED, failure), at.status).astype(
            "int32"
        )
        running = at.running & (status == MAX_ITER) & (at.iterations < self.max_iter)

        # A correction that does not contract is computed again with the Jacobian at this point.
        moves = running & ~waits & (fresh | contracts)
        confirmed = (at.iterations >= 2) | (rate <= NEARLY_LINEAR)
        slow = ~first & confirmed & (rate >= self.solver.reuse_rate) & ~(close & at_floor)
        return Iterate(
            x=be.select(moves, at.x + damping * correction, at.x),
            residual=residual,
            terms=be.select(close, terms, at.terms),
            correction=be.select(moves | (at.running & ~running), correction, at.correction),
            factors=factors,
            stale=running & ~waits & (slow | ~contracts),
            strayed=at.strayed | (running & ~contracts),
            setbacks=setbacks,
            iterations=at.iterations + moves,
            status=status,
            running=running,
        )

    def _is_noise(self, root: Root, end: Iterate) -> Array:
        """Whether the corrections are tiny, and the equations are linear over a longer move along them."""
        be, xp, eps = root.be, root.be.xp, epsilon(root.be, end.x)
        unit = xp.clip(xp.maximum(abs(end.x), root.typical), min=1.0)
        length = largest(be, end.correction / unit)
        move = end.correction * column(be, be.control.maximum(16, ROUNDING * eps / length), end.x)
        change = be.select(end.status == STALLED, end.residual - root.residual(end.x + move), 0 * unit)
        defect = self.solver.solve(be, root.residual, end.factors, change) - move
        missed, moved = largest_each(be, defect / unit, move / unit)
        return (length <= CANCELLATION * eps) & (2 * missed < moved)
