"""Values and slopes of a model of any size. It is `implicit.Solved` without the dense Jacobians."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from silva_reference import complex_step
from silva_reference.complex_step import Inputs
from silva_reference.fixed_points import HALVINGS, NoRootFound
from silva_reference.implicit import NEWTON_STEPS, SETTLED, Function, Solve, jacobian

norm = np.linalg.norm
TOL = 1e-14
DENSE_UNKNOWNS = 100
PLAIN_STEPS = 10
# Two GMRES solves to this tolerance reach rounding, where one to `TOL` could stagnate short of it.
KRYLOV_TOL = 1e-7
KRYLOV_RESTARTS = 50
KRYLOV_VECTORS = 100
# The basis counts against a benchmark's memory cap.
KRYLOV_ENTRIES = 2**25
POWER_STEPS = 4


def _iterate(residual: Function, point: np.ndarray, progress: float) -> np.ndarray:
    """Plain iteration, for as long as each round of it shrinks the residual by the factor `progress`."""
    size = norm(residual(point))
    with np.errstate(all="ignore"):
        while size > TOL * norm(point):
            ahead = point
            for _ in range(PLAIN_STEPS):
                ahead = ahead - residual(ahead)
            if not (smaller := norm(residual(ahead))) < progress * size:
                break
            point, size = ahead, smaller
    return point


class Linearised:
    """The Jacobian of `residual` at `point`."""

    def __init__(self, residual: Function, point: np.ndarray) -> None:
        self.residual, self.point = residual, point

    def times(self, direction: np.ndarray) -> np.ndarray:
        return complex_step.slope(lambda step: self.residual(self.point + step * direction))

    @cached_property
    def _inverse(self) -> np.ndarray:
        try:
            return np.linalg.inv(jacobian(self.residual, self.point))
        except np.linalg.LinAlgError as error:
            raise NoRootFound("the reference met a singular Jacobian") from error

    def solve(self, b: np.ndarray, rounds: int = 2) -> np.ndarray:
        """To rounding, or with one round to `KRYLOV_TOL`."""
        from scipy.sparse.linalg import LinearOperator, gmres

        if b.size <= DENSE_UNKNOWNS:
            return (self._inverse @ b.ravel()).reshape(b.shape)
        operator = LinearOperator((b.size, b.size), lambda v: self.times(v.reshape(b.shape)), dtype=float)
        restart = int(np.clip(KRYLOV_ENTRIES // b.size, 2, KRYLOV_VECTORS))
        x = _iterate(lambda x: self.times(x) - b, b, progress=0.01)
        for _ in range(rounds):
            left = (b - self.times(x)).ravel()
            correction, failed = gmres(
                operator, left, rtol=KRYLOV_TOL, atol=TOL * norm(b), restart=restart, maxiter=KRYLOV_RESTARTS
            )
            if failed:
                raise NoRootFound("the reference's linear solve did not converge")
            x = x + correction.reshape(b.shape)
        return x

    @property
    def condition(self) -> float:
        """The norm of the inverse; where that is not formed, an estimate from below by power iteration."""
        if self.point.size <= DENSE_UNKNOWNS:
            return float(norm(self._inverse, 2))
        vector, growths = np.random.default_rng(0).normal(size=self.point.shape), []
        for _ in range(POWER_STEPS):
            vector = self.solve(vector / norm(vector), rounds=1)
            growths.append(float(norm(vector)))
        return max(growths)


def find_root(residual: Function, start: np.ndarray) -> np.ndarray:
    """Plain iteration while it makes headway, then Newton's method with backtracking."""
    point = _iterate(residual, start, progress=0.5)
    for _ in range(NEWTON_STEPS):
        left = residual(point)
        if norm(left) <= TOL * norm(point):
            return point
        step = Linearised(residual, point).solve(left, rounds=1)
        if norm(step) <= SETTLED * norm(point):
            return point - step
        for _ in range(HALVINGS):
            if norm(residual(point - step)) < norm(left):
                break
            step = step / 2
        point = point - step
    raise NoRootFound("the reference found no root")


class SolvedAtScale:
    """`model(solve, params)` at real parameters: its `output`, its `roots`, and its slopes."""

    def __init__(self, model: Callable[[Solve, Inputs], np.ndarray], params: Inputs) -> None:
        self.model, self.params = model, params
        self._jacobians: list[Linearised] = []
        self.output = model(self._solve, params)
        self.roots = [each.point for each in self._jacobians]

    def _solve(self, residual: Function, start: np.ndarray) -> np.ndarray:
        self._jacobians.append(Linearised(residual, find_root(residual, start)))
        return self._jacobians[-1].point

    @cached_property
    def condition(self) -> float:
        """The most that a unit residual moves one of the roots."""
        return max((each.condition for each in self._jacobians), default=1.0)

    def slope(self, direction: Inputs) -> np.ndarray:
        """The output's derivative as the parameters move along `direction`."""
        known = iter(self._jacobians)

        def follow(residual: Function, start: np.ndarray) -> np.ndarray:
            at_root = next(known)
            push = np.imag(residual(at_root.point)) / complex_step.STEP
            return at_root.point - 1j * complex_step.STEP * at_root.solve(push)

        def moved(step: complex) -> Inputs:
            return tuple(value + step * along for value, along in zip(self.params, direction, strict=True))

        return complex_step.slope(lambda step: self.model(follow, moved(step)))
