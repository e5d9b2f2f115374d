"""The checks and measurements in the table of `check_transition`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from silva_bench.checks import bounds
from silva_bench.errors import InputError
from silva_bench.frameworks.models import bind_loss
from silva_bench.records import Verdict
from silva_bench.usercode.gradient import GradientRow, judge
from silva_bench.usercode.nesting import Array, to_numpy
from silva_bench.usercode.spectrum import radius_and_norm
from silva_bench.usercode.under_test import TransitionUnderTest

SOLVERS = ("auto", "picard", "anderson", "broyden", "newton_krylov")
# The dense derivative holds one square matrix for each row.
MAX_DENSE_ENTRIES = 2**21
POLICIES: dict[str, dict[str, Any]] = {
    "implicit": {},
    "jfb": {"backward_mode": "jfb"},
    "shine": {"backward_mode": "shine"},
    "shine, 2 refinements": {"backward_mode": "shine", "shine_refine_steps": 2},
}
_JACOBIAN = {
    Verdict.PASS: (Verdict.PASS, ""),
    Verdict.FAIL: (
        Verdict.FAIL,
        "Autodiff does not give the transition's derivative. Look for a detached value or a custom gradient.",
    ),
    Verdict.INCONCLUSIVE: (None, "Finite differences cannot decide at this root."),
}


@dataclass(frozen=True)
class TransitionRow:
    """A row with no verdict is a measurement. `iterations` is the most that any row of the batch took."""

    check: str
    quantity: str
    verdict: Verdict | None = None
    value: float = np.nan
    bound: float = np.nan
    iterations: float = np.nan
    message: str = ""


def examine(
    cell: TransitionUnderTest, readout: Any, dynamics: Any, show: Callable[[str], None]
) -> list[TransitionRow]:
    """As far as the rows mean something: a map that fails the first checks is not solved."""
    rows: list[TransitionRow] = []
    for stage in (_shape, _determinism, _independence):
        rows += stage(cell)
        if any(row.verdict is Verdict.FAIL for row in rows):
            return rows
    root, solves = _convergence(cell, show)
    rows += solves
    if root is not None:
        stages = {
            "the Jacobian": _jacobian(cell, root),
            "the spectrum": _contraction(cell, root),
            "the derivative of the root": _derivative(cell, root, readout, dynamics),
            "the backward policies": _policies(cell),
        }
        for name, found in stages.items():
            show(name)
            rows += found
    return rows


def _held(check: str, quantity: str, value: float, bound: float, message: str, **more: Any) -> TransitionRow:
    verdict = Verdict.PASS if value <= bound else Verdict.FAIL
    return TransitionRow(
        check, quantity, verdict, value, bound, message=message * (verdict is Verdict.FAIL), **more
    )


def _shape(cell: TransitionUnderTest) -> Iterator[TransitionRow]:
    message = next(_shape_faults(cell), "")
    yield TransitionRow(
        "shape", "shape and dtype kept", Verdict.FAIL if message else Verdict.PASS, message=message
    )


def _shape_faults(cell: TransitionUnderTest) -> Iterator[str]:
    tools, before = cell.tools, cell.state_packing.arrays
    # Copies, in case the transition writes to them.
    arguments = cell.state_packing.unpack(cell.state + 0), cell.input_packing.unpack(cell.inputs + 0)
    given = [
        leaf
        for leaf in tools.flatten(arguments)[0].values()
        if tools.is_array(leaf) and not tools.was_written(leaf)
    ]
    after = tools.flatten(cell.transition(*arguments, *cell.extra))[0]
    if any(map(tools.was_written, given)):
        yield "The transition writes to its arguments. Replace the in-place operation."
    if after.keys() != before.keys():
        yield f"The transition takes {_layout(before)} and returns {_layout(after)}."
    for path, old in before.items():
        new = after[path]
        if not tools.is_array(new):
            yield f"The transition returns a {type(new).__name__} as state{path}, not an array."
        if (new.shape, new.dtype) != (old.shape, old.dtype):
            yield f"The state{path} {old.dtype} {tuple(old.shape)} becomes {new.dtype} {tuple(new.shape)}."
        if not np.isfinite(to_numpy(new)).all():
            yield "The transition gives NaN or infinity at the given state."


def _layout(leaves: dict[str, Any]) -> str:
    return ", ".join(f"state{path}" for path in leaves) or "nothing"


def _determinism(cell: TransitionUnderTest) -> Iterator[TransitionRow]:
    state = cell.shifted(cell.state)
    first, *others = (to_numpy(cell.step(state)) for _ in range(3))
    change = max(bounds.relative_error(other, first) for other in others)
    message = "Identical calls differ. Use evaluation mode, or hold the dropout mask fixed during a solve."
    yield _held("determinism", "change between calls", change, cell.bound(0.0), message)


def _independence(cell: TransitionUnderTest) -> Iterator[TransitionRow]:
    """Any two row numbers differ in some bit, so moving the rows bit by bit tries every pair."""
    state, inputs = cell.shifted(cell.state), cell.inputs
    if not cell.independent_rows or len(state) < 2:
        return
    before, leaks = to_numpy(cell.step(state)), []
    for bit in range((len(state) - 1).bit_length()):
        for value in (0, 1):
            moved = (np.arange(len(state)) >> bit) & 1 == value
            other = cell.shifted(inputs, moved) if cell.inputs_have_rows else inputs
            after = to_numpy(cell.step(cell.shifted(state, moved), other))
            leaks.append(bounds.relative_error(after[~moved], before[~moved]))
    message = (
        "Rows affect each other, as under batch normalisation in training mode. "
        "If that is meant, pass independent_rows=False here and anderson_batch_dims=0 to the solver."
    )
    yield _held("row independence", "change in untouched rows", np.max(leaks), cell.bound(0.0), message)


def _convergence(
    cell: TransitionUnderTest, show: Callable[[str], None]
) -> tuple[Array | None, list[TransitionRow]]:
    """One solver that works is enough, so the others are only measured."""
    roots: list[Array] = []
    rows, allowed = [], cell.bound(cell.tol)
    for solver in SOLVERS:
        show(f"solving with {solver}")
        result = cell.solve(solver=solver)
        z = cell.tools.detached(result.z)
        residual = bounds.relative_error(cell.rows(cell.step(z)), cell.rows(z), by_row=True)
        solved = bool(to_numpy(result.converged).all()) and residual <= allowed
        if solved and not roots:
            cell.solver = solver
        roots += [z] * solved
        verdict, message = (Verdict.PASS, "") if solved else (None, "This solver does not converge here.")
        iterations = to_numpy(result.iterations).max()
        rows.append(
            TransitionRow("forward residual", solver, verdict, residual, allowed, iterations, message)
        )
    if not roots:
        message = "No solver converges. Scale the state's weights down, or raise max_iter or tol."
        return None, [*rows, TransitionRow("forward residual", "any solver", Verdict.FAIL, message=message)]
    spread = max(bounds.relative_error(to_numpy(root), to_numpy(roots[0])) for root in roots)
    message = "The solvers reach different fixed points, or the root is very ill-conditioned."
    return roots[0], [*rows, _held("uniqueness", "distance between roots", spread, allowed**0.5, message)]


def _jacobian(cell: TransitionUnderTest, root: Array) -> Iterator[TransitionRow]:
    """Every later row trusts autodiff, to which a detached state looks like a perfect contraction."""
    cotangent = cell.like(cell.rng.standard_normal(root.shape), root)

    def rows_for(image: Callable[[Any], Array], params: Any) -> Sequence[GradientRow]:
        with (
            np.errstate(all="ignore"),
            bind_loss(lambda given: (cotangent * image(given)).sum(), params) as bound,
        ):
            return judge(bound, None, cell.seed, lambda _: None).rows

    rows = rows_for(lambda at: cell.apply(cell.transition, *at), (root, cell.inputs))
    found = dict(zip(("in the state", "in the inputs"), rows, strict=True))
    weights, step = cell.weights
    if weights:
        rows = rows_for(lambda given: step(given, root, cell.inputs), weights)
        found["in the weights"] = max(
            rows, key=lambda row: (row.verdict is Verdict.FAIL, row.verdict is not Verdict.PASS, row.error)
        )
    for quantity, row in found.items():
        verdict, message = _JACOBIAN[row.verdict]
        if message and quantity == "in the weights":
            message += f" The worst is {row.parameter}."
        yield TransitionRow("Jacobian", quantity, verdict, row.error, row.bound, message=message)


def _contraction(cell: TransitionUnderTest, root: Array) -> Iterator[TransitionRow]:
    def on_vectors(product: Callable[[Array], Array]) -> Callable[[np.ndarray], np.ndarray]:
        return lambda vector: to_numpy(product(cell.like(vector.reshape(root.shape), root))).ravel()

    forward, backward = map(on_vectors, cell.tools.linearize(cell.step, root)[1:])
    start = cell.rng.standard_normal(to_numpy(root).size)
    if not np.isfinite(backward(start)).all():
        yield TransitionRow("contraction", "Jacobian", Verdict.FAIL, message="It is not finite at the root.")
        return
    radius, norm = radius_and_norm(forward, backward, start)
    if np.isnan(radius) and not norm < 1:
        yield TransitionRow(
            "contraction", "spectral radius", Verdict.INCONCLUSIVE, message="Arnoldi did not settle."
        )
    else:
        message = "The root repels plain iteration: Picard, Neumann and phantom gradients diverge near it."
        yield _held("contraction", "spectral radius", np.fmin(radius, norm), 1.0, message)
    yield TransitionRow("contraction", "spectral norm", value=norm)


def _derivative(
    cell: TransitionUnderTest, root: Array, readout: Any, dynamics: Any
) -> Iterator[TransitionRow]:
    free, source = cell.derivative(root, "matrix_free")
    rate, iterations = to_numpy(free.state), to_numpy(free.iterations).max()
    sizes = np.linalg.norm(source, axis=1)
    residual = np.max(to_numpy(free.residual) / np.where(sizes > 0, sizes, 1))
    # The solve cannot get below the rounding of its own answer, which may be far larger than its source.
    growth = np.max(np.linalg.norm(rate, axis=1) / np.where(sizes > 0, sizes, 1))
    message = "The linear solve does not converge: max_iter is low, or I - J is close to singular."
    allowed = cell.bound(cell.tol, growth)
    yield _held("derivative residual", "matrix-free", residual, allowed, message, iterations=iterations)
    if rate.size * rate.shape[1] <= MAX_DENSE_ENTRIES:
        gap = bounds.relative_error(rate, to_numpy(cell.derivative(root, "dense")[0].state))
        message = (
            "The two derivatives differ: a custom derivative is not linear, or I - J is nearly singular."
        )
        yield _held("derivative", "dense against matrix-free", gap, cell.bound(cell.tol, growth**2), message)
    else:
        message = f"Skipped: the Jacobians have more than {MAX_DENSE_ENTRIES:,} entries."
        yield TransitionRow("derivative", "dense against matrix-free", message=message)
    if dynamics:
        unpack = cell.state_packing.unpack
        prediction, along, _ = cell.tools.linearize(lambda z: readout(unpack(z)) if readout else z, root)
        slope, wanted = (
            to_numpy(along(free.state.reshape(root.shape))),
            to_numpy(dynamics(cell.inputs, prediction)),
        )
        if slope.shape != wanted.shape:
            raise InputError(f"dynamics returns shape {wanted.shape} for a prediction of shape {slope.shape}")
        yield TransitionRow(
            "equation residual", "root mean square", value=np.linalg.norm(slope - wanted) / len(slope) ** 0.5
        )


def _policies(cell: TransitionUnderTest) -> Iterator[TransitionRow]:
    """For a random linear loss, in the parameters and inputs together. The cost is in backward products."""
    cotangent = cell.like(cell.rng.standard_normal(cell.state.shape), cell.state)
    exact = np.zeros(0)
    for name, settings in POLICIES.items():
        gradient, reports = cell.gradient(cotangent, **settings)
        adjoints = [report for report in reports if report.solve == "adjoint"]
        solved = all(
            report.converged.all() for report in reports if name == "implicit" or report.solve == "forward"
        )
        products = max(
            (report.iterations.max() for report in adjoints), default=settings.get("shine_refine_steps", 0)
        )
        if name == "implicit":
            exact, sizes = gradient, np.linalg.norm(cell.rows(cotangent), axis=1)
            residual = max((np.max(report.residual / sizes) for report in adjoints), default=0.0)
            solved = solved and bool(np.isfinite(exact).all())
            verdict, message = (
                (Verdict.PASS, "")
                if solved
                else (Verdict.FAIL, "The exact gradient's solve fails; try a higher max_iter.")
            )
            yield TransitionRow(
                "adjoint residual", name, verdict, residual, iterations=products, message=message
            )
            if not solved:
                return
        elif solved:
            yield TransitionRow(
                "gradient error", name, value=bounds.relative_error(gradient, exact), iterations=products
            )
        else:
            yield TransitionRow("gradient error", name, message="This solver does not converge here.")
