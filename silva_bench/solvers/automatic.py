"""`solver="auto"`: plain steps while they are fast, Anderson when they are not, and float32 where it pays.

The float32 copy only proposes points. The answer is judged, and if need be finished, with the true function.
"""

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.anderson import Anderson
from silva_bench.solvers.criteria import FixedPoint, epsilon
from silva_bench.solvers.driver import Method, State, column, iterate
from silva_bench.solvers.options import Options
from silva_bench.solvers.picard import Bursts

PLAIN_STEPS = 60
"""Acceleration starts once more plain steps than this are expected."""
ROUGH_TOL = 2e-6
ROUGH_PATIENCE = 40


def worth_narrowing(be: Backend, x: Array) -> bool:
    rows, width = x.shape
    return epsilon(be, x) < 1e-10 and (rows * width >= 4096 or rows * width * width >= 2**17)


def _accelerate(system: FixedPoint, state: State, options: Options, patience: int = Method.patience) -> State:
    be, control = system.be, system.be.control
    bursts = Bursts(
        be,
        lambda residual: residual if options.damping == 1 else options.damping * residual,
        system.relaxed(options.damping),
        min(PLAIN_STEPS, options.max_iter // 2),
    )
    state, memory = iterate(system, bursts, state, options.max_iter)

    def anderson() -> State:
        # The narrower the state, the less a step costs beside Anderson's own work.
        stride = 2 if state.x.shape[1] > 256 else 6
        contracting = control.isfinite(control.where(state.active, bursts.needed(state, memory), 0).max())
        roomy = options.max_iter >= 50 * stride
        method = Anderson(
            system, options.damping, options.history, control.where(contracting & roomy, stride, 1)
        )
        method.patience = patience
        return iterate(system, method, state, options.max_iter)[0]

    return be.cond(state.active.any(), anderson, lambda: state)


def _rough_solve(
    be: Backend,
    f: Map,
    start: Array,
    residual: Array,
    tol: Array,
    linear: bool,
    spent: Array,
    options: Options,
) -> State:
    system = FixedPoint(be, f, start, residual, tol, linear)
    return _accelerate(system, system.begin(start, residual, spent=spent), options, ROUGH_PATIENCE)


def solve_nonlinear(be: Backend, f: Map, start: Array, options: Options) -> State:
    xp, control = be.xp, be.control
    image, f, rough = be.specialize(f, start, worth_narrowing(be, start))
    if rough is None:
        system = FixedPoint(be, f, start, image - start, options.tol, linear=False)
        return _accelerate(system, system.begin(start, image - start), options)

    narrow = xp.astype(start, xp.float32)
    tol = max(options.tol / 2, ROUGH_TOL)
    first = _rough_solve(be, rough, narrow, rough(narrow) - narrow, tol, False, 0, options)
    useful = control.isfinite(first.norm) & (first.iterations > 0)
    x = be.select(useful, xp.astype(first.x, start.dtype), start)
    residual = f(x) - x
    system = FixedPoint(be, f, start, abs(x) + abs(residual), options.tol, linear=False)
    state = system.begin(x, residual, control.where(useful, first.peak, 0), first.spent)
    return _accelerate(system, state._replace(iterations=first.iterations), options)


class _Refinement(Method):
    """Each round solves for the correction in float32. Its memory is the residual before the last round."""

    def __init__(self, be: Backend, rough: Map, options: Options) -> None:
        self.be, self.rough, self.options = be, rough, options

    def start(self, state: State) -> Array:
        return self.be.control.full_like(state.norm, self.be.control.inf)

    def wanted(self, state: State, memory: Array) -> Array:
        return ~(state.active & ~(state.norm < 0.1 * memory)).any()

    def step(self, state: State, memory: Array, budget: Array) -> tuple[Array, Array, Array]:
        be, xp, control = self.be, self.be.xp, self.be.control
        scale = control.where(state.active, state.norm, 0).max()
        rhs = xp.astype(state.residual * column(be, state.active / scale, state.x), xp.float32)
        tol = control.clip(0.3 / state.excess, 10 * ROUGH_TOL, 0.005).astype("float32")
        zero = xp.zeros_like(rhs)
        found = _rough_solve(
            be, lambda v: rhs + self.rough(v), zero, rhs, tol, True, state.spent, self.options
        )
        correction = be.select(found.norm < found.peak, found.x + found.residual, zero)
        x = state.x + xp.astype(correction, state.x.dtype) * be.constant(scale, state.x)
        return x, state.norm, control.maximum(found.spent - state.spent, 1)


def solve_affine(be: Backend, product: Map, rhs: Array, options: Options) -> State:
    """Solve `x = rhs + product(x)`."""
    rough = None
    if worth_narrowing(be, rhs):
        _, product, rough = be.specialize(product, rhs, True)
    zero = be.xp.zeros_like(rhs)
    system = FixedPoint(be, lambda v: rhs + product(v), zero, rhs, options.tol, linear=True)
    state = system.begin(zero, rhs)
    if rough is None:
        return _accelerate(system, state, options)
    state, _ = iterate(system, _Refinement(be, rough, options), state, options.max_iter)
    finish = Anderson(system, options.damping, options.history)
    return be.cond(
        state.active.any(), lambda: iterate(system, finish, state, options.max_iter)[0], lambda: state
    )
