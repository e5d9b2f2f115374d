"""The root itself: accuracy, scale, special starts, shapes and batches."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.equilibrium.instance import FixedPoint, ordinary
from silva_bench.checks.failures import SubjectError
from silva_bench.checks.instance import Layer, converged
from silva_bench.checks.summaries import worst
from silva_bench.frameworks import Array, Arrays, Tree
from silva_bench.records import DTYPES, Record
from silva_problems import FixedPointProblem
from silva_problems.fixed_points import BATCH, WIDTH, mixed_params, ring, ring_map, saturating

WIDEST = 300


@check("value", "fixed_point", form=FixedPointProblem, dtypes=DTYPES, modes=modes.solves, cross="modes")
def value(context: CheckContext) -> Iterator[Record]:
    """The root, its recomputed residual and its dtype."""
    instance = FixedPoint.from_problem(context)
    result = instance.solve()
    yield instance.judge_value("root", result)
    z = result["output"].astype(np.float64)
    yield context.compare(
        "f(z) against z", instance.f(instance.params, z), z, context.bound(state=z), by_row=True
    )
    yield context.holds(
        "dtype", result["output"].dtype == context.case.dtype, f"the root is {result['output'].dtype}"
    )


@check("scale", "fixed_point", modes=modes.solves, cross="modes")
def scale(context: CheckContext) -> Iterator[Record]:
    """The same problem with its root scaled by 1e-6 and by 1e6."""
    for factor in (1e-6, 1e6):
        instance = FixedPoint(context, *saturating(context.rng, scale=factor))
        # An absolute tolerance can only be met if it grows with the root.
        settings = {"tol": context.tol * factor} if factor > 1 and not context.subject.relative else {}
        yield instance.judge_value(f"root at scale {factor:g}", instance.solve(**settings), **settings)


@check("special-points", "fixed_point", modes=modes.solves, cross="modes")
def special_points(context: CheckContext) -> Iterator[Record]:
    """A start at the root, a constant map, one row that is all zero, and every row zero."""
    params, z0 = saturating(context.rng)
    one_zero_row = params["x"] * (np.arange(BATCH) > 0)[:, None]
    for name, instance in {
        "solved start": FixedPoint(context, params, z0).start_at_root(),
        "constant map": FixedPoint(context, mixed_params(x=params["x"]), z0),
        "one zero row": FixedPoint(context, params | {"x": one_zero_row}, z0),
        "all zero": FixedPoint(context, params | {"x": z0}, z0),
    }.items():
        yield instance.judge_value(name, instance.solve())


@check("row-independence", "fixed_point", modes=modes.solves, cross="modes")
def row_independence(context: CheckContext) -> Iterator[Record]:
    """A small, slow row is solved as accurately beside a huge, fast one."""
    slopes, sizes = np.array([[0.1], [0.9], [0.5]]), np.array([[1e6], [1e-3], [1.0]])
    params = mixed_params(
        a=slopes * np.ones((BATCH, 1)), x=sizes * context.rng.uniform(0.5, 1, (BATCH, WIDTH))
    )
    params["V"] = np.diag(np.linspace(-0.4, -0.01, WIDTH))
    instance = FixedPoint(context, params, np.zeros((BATCH, WIDTH)))
    if context.subject.relative:
        yield instance.judge_solution("each row")
    else:
        # The huge row cannot meet an absolute tolerance, and saying so is right.
        yield instance.right_or_loud("each row", ordinary(context))


@check("wide", "fixed_point", modes=modes.exact, slow=True, thorough="longer")
def wide(context: CheckContext) -> Iterator[Record]:
    """Root and gradient at widths from 1 to 300, where a solver may choose another path."""
    few = (WIDEST,) if context.subject.compiles else (1, 40, WIDEST)
    for width in (1, 2, 17, 33, 65, 129, WIDEST) if context.thorough else few:
        instance = FixedPoint(context, *ring(context.rng, (2, width)), ring_map)
        result = instance.differentiate()
        yield instance.judge_value(f"root at width {width}", result)
        yield worst(instance.judge_gradient(f"gradient at width {width}", result))


@check(
    "wide-extremes",
    "fixed_point",
    modes=modes.exact,
    subjects=lambda subject: subject.relative and subject.strict,
    slow=True,
)
def wide_extremes(context: CheckContext) -> Iterator[Record]:
    """For strict subjects, large and slow problems with rows and cotangents of very different sizes."""
    for shape, decades in (((2, WIDEST), 50), ((32, 64), 6)):
        params, z0 = ring(context.rng, shape, 0.97)
        sizes = np.logspace(0, -decades, shape[0])[:, None]
        instance = FixedPoint(context, params | {"x": params["x"] * sizes}, z0, ring_map)
        instance.cotangent = instance.cotangent * np.logspace(-decades, decades, shape[0])[:, None]
        result = instance.differentiate()
        yield instance.judge_value(f"root at shape {shape}", result)
        in_x, adjoint = result["gradients"]["x"], instance.reference.adjoint(instance.cotangent)
        yield context.compare(
            f"gradient in x at shape {shape}", in_x, adjoint, instance.bound(1), by_row=True
        )


def _halve(xp: Any, params: tuple[Array, ...], z: Array) -> Array:
    return z / 2 + params[0]


@check("odd-shapes", "fixed_point", modes=modes.solves)
def odd_shapes(context: CheckContext) -> Iterator[Record]:
    """States shaped (), (1,), (1, 1) and (2, 1, 3) keep their shape, or are refused."""
    for shape in ((), (1,), (1, 1), (2, 1, 3)):
        x = context.rng.uniform(1, 2, shape)
        try:
            result = FixedPoint(context, {"x": x}, np.zeros(shape), _halve).solve(max_iter=200)
        except SubjectError as error:
            yield context.no_answer(error, f"shape {shape}", optional=True)
        else:
            yield context.compare(
                f"shape {shape}", result["output"], 2 * x, context.bound(2, state=np.ravel(x))
            )


def _inputs_after(arrays: Arrays, layer: Layer, inputs: Tree) -> Tree:
    return layer(*inputs)[1], inputs


@check("inputs-untouched", "fixed_point", backends=("torch",), modes=modes.solves)
def inputs_untouched(context: CheckContext) -> Iterator[Record]:
    """The start and the parameters are not written to."""
    instance = FixedPoint(context, *saturating(context.rng))
    result, after = instance.run(_inputs_after)
    converged(result)
    changed = [
        name for name, new in instance.named(after).items() if not np.array_equal(instance.inputs[name], new)
    ]
    yield context.holds("inputs", not changed, f"changed in place: {', '.join(changed)}")
