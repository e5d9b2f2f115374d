"""The root itself: accuracy, scale, special starts, shapes and batches."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.answers import Solve, claimed, forward
from silva_bench.checks.catalogue import check
from silva_bench.checks.equilibrium.posed import Posed
from silva_bench.checks.trial import Trial, describe, worst
from silva_bench.frameworks import Array, Arrays
from silva_bench.records import DTYPES, Record, Verdict
from silva_problems import FixedPointProblem
from silva_problems.fixed_points import BATCH, WIDTH, mixed_params, ring, ring_map, saturating

WIDEST = 300


@check("value", "fixed_point", form=FixedPointProblem, dtypes=DTYPES, modes=modes.solves, cross="modes")
def value(trial: Trial) -> Iterator[Record]:
    """The root, its recomputed residual and its dtype."""
    posed = Posed.from_problem(trial)
    answer = posed.solve()
    yield posed.judge_value("root", answer)
    z = answer["z"].astype(np.float64)
    yield trial.compare("f(z) against z", posed.f(posed.params, z), z, trial.bound(state=z), by_row=True)
    yield trial.holds("dtype", answer["z"].dtype == trial.case.dtype, f"the root is {answer['z'].dtype}")


@check("scale", "fixed_point", modes=modes.solves, cross="modes")
def scale(trial: Trial) -> Iterator[Record]:
    """The same problem with its root scaled by 1e-6 and by 1e6."""
    for factor in (1e-6, 1e6):
        posed = Posed(trial, *saturating(trial.rng, scale=factor))
        # An absolute tolerance can only be met if it grows with the root.
        settings = {"tol": trial.tol * factor} if factor > 1 and not trial.subject.relative else {}
        yield posed.judge_value(f"root at scale {factor:g}", posed.solve(**settings), **settings)


@check("special-points", "fixed_point", modes=modes.solves, cross="modes")
def special_points(trial: Trial) -> Iterator[Record]:
    """A start at the root, a constant map, one row that is all zero, and every row zero."""
    params, z0 = saturating(trial.rng)
    one_zero_row = params["x"] * (np.arange(BATCH) > 0)[:, None]
    for name, posed in {
        "solved start": Posed(trial, params, z0).start_at_root(),
        "constant map": Posed(trial, mixed_params(x=params["x"]), z0),
        "one zero row": Posed(trial, params | {"x": one_zero_row}, z0),
        "all zero": Posed(trial, params | {"x": z0}, z0),
    }.items():
        yield posed.judge_value(name, posed.solve())


@check("row-independence", "fixed_point", modes=modes.solves, cross="modes")
def row_independence(trial: Trial) -> Iterator[Record]:
    """A small, slow row is solved as accurately beside a huge, fast one."""
    slopes, sizes = np.array([[0.1], [0.9], [0.5]]), np.array([[1e6], [1e-3], [1.0]])
    params = mixed_params(a=slopes * np.ones((BATCH, 1)), x=sizes * trial.rng.uniform(0.5, 1, (BATCH, WIDTH)))
    params["V"] = np.diag(np.linspace(-0.4, -0.01, WIDTH))
    posed = Posed(trial, params, np.zeros((BATCH, WIDTH)))

    def attempt() -> Record:
        return posed.judge_value("each row", posed.solve())

    # The huge row cannot meet an absolute tolerance, and saying so is right.
    yield attempt() if trial.subject.relative else trial.right_or_loud("each row", attempt)


@check("wide", "fixed_point", modes=modes.exact, slow=True, thorough="longer")
def wide(trial: Trial) -> Iterator[Record]:
    """Root and gradient at widths from 1 to 300, where a solver may choose another path."""
    few = (WIDEST,) if trial.subject.compiles else (1, 40, WIDEST)
    for width in (1, 2, 17, 33, 65, 129, WIDEST) if trial.thorough else few:
        posed = Posed(trial, *ring(trial.rng, (2, width)), ring_map)
        answer = posed.differentiate()
        yield posed.judge_value(f"root at width {width}", answer)
        yield worst(posed.judge_gradient(f"gradient at width {width}", answer))


@check(
    "wide-extremes",
    "fixed_point",
    modes=modes.exact,
    subjects=lambda subject: subject.relative and subject.strict,
    slow=True,
)
def wide_extremes(trial: Trial) -> Iterator[Record]:
    """For strict subjects, large and slow problems with rows and cotangents of very different sizes."""
    for shape, decades in (((2, WIDEST), 50), ((32, 64), 6)):
        params, z0 = ring(trial.rng, shape, 0.97)
        sizes = np.logspace(0, -decades, shape[0])[:, None]
        posed = Posed(trial, params | {"x": params["x"] * sizes}, z0, ring_map)
        posed.cotangent = posed.cotangent * np.logspace(-decades, decades, shape[0])[:, None]
        answer = posed.differentiate()
        yield posed.judge_value(f"root at shape {shape}", answer)
        in_x, adjoint = posed.named(answer["gradients"])["x"], posed.reference.adjoint(posed.cotangent)
        yield trial.compare(f"gradient in x at shape {shape}", in_x, adjoint, posed.bound(1), by_row=True)


def _halve(xp: Any, params: tuple[Array, ...], z: Array) -> Array:
    return z / 2 + params[0]


@check("odd-shapes", "fixed_point", modes=modes.solves)
def odd_shapes(trial: Trial) -> Iterator[Record]:
    """States shaped (), (1,), (1, 1) and (2, 1, 3) keep their shape, or are refused."""
    for shape in ((), (1,), (1, 1), (2, 1, 3)):
        x = trial.rng.uniform(1, 2, shape)
        try:
            answer = Posed(trial, {"x": x}, np.zeros(shape), _halve).solve(max_iter=200)
        except Exception as error:
            yield trial.record(Verdict.REFUSED, f"shape {shape}", message=describe(error))
        else:
            yield trial.compare(f"shape {shape}", answer["z"], 2 * x, trial.bound(2, state=np.ravel(x)))


def _inputs_after(arrays: Arrays, solve: Solve, params: Any, z0: Array, **settings: Any) -> Any:
    return forward(arrays, solve, params, z0, **settings), (z0, *params)


@check("inputs-untouched", "fixed_point", backends=("torch",), modes=modes.solves)
def inputs_untouched(trial: Trial) -> Iterator[Record]:
    """The start and the parameters are not written to."""
    posed = Posed(trial, *saturating(trial.rng))
    answer, after = posed.run(_inputs_after)
    claimed(answer)
    pairs = zip(["z0", *posed.names], (posed.z0, *posed.params), after, strict=True)
    changed = [name for name, old, new in pairs if not np.array_equal(old, new)]
    yield trial.holds("inputs", not changed, f"changed in place: {', '.join(changed)}")
