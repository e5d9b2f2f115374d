"""Batches as large and as uneven as real ones."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.dae.instance import Y, Z, one_step
from silva_bench.checks.dae.probes import PARABOLA
from silva_bench.checks.equilibrium.instance import START, FixedPoint, ordinary
from silva_bench.checks.instance import Instance, Layer, Program, Result
from silva_bench.checks.physics.network import ON_DECAY, Network
from silva_bench.checks.summaries import worst
from silva_bench.frameworks import Array, Arrays, Tree
from silva_bench.records import Record
from silva_problems.fixed_points import BATCH, WIDTH, mixed_params

# Past 1,024, a likely size of chunk, and a multiple of no power of two.
ROWS = 1101
THOROUGH_ROWS = 4201
POINTS = 301
COTANGENT_SIZES = np.array([[1e6], [1e-3], [1.0]])


@cache
def _copying(batched: tuple[int, ...]) -> Program:
    """Runs the layer on copies of the rows, and returns each row's mean over its copies.

    The reference then only has the few distinct rows to solve.
    """

    def program(
        arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array, copies: Array, mean: Array
    ) -> Tree:
        def on_copies(*leaves: Array) -> tuple[Array, Result]:
            output, result = layer(
                *(leaf[copies] if index in batched else leaf for index, leaf in enumerate(leaves))
            )
            return mean @ output, result | {"output": mean @ output}

        return arrays.pullback(on_copies, inputs, cotangent)

    return program


def _judge_among_many(instance: Instance, batched: list[str]) -> Iterator[Record]:
    """The last row appears once, near the end, among many copies of the others."""
    context, distinct = instance.context, len(instance.expected_output)
    copies = context.rng.integers(distinct - 1, size=THOROUGH_ROWS if context.thorough else ROWS)
    copies[-2] = distinct - 1
    counts = np.bincount(copies)[:, None]
    mean = (copies == np.arange(distinct)[:, None]) / counts
    program = _copying(tuple(map(list(instance.inputs).index, batched)))
    # Each copy gets a cotangent of ordinary size.
    result = instance.differentiate(counts * instance.cotangent, program, copies, mean)
    yield instance.judge_value(instance.value_name, result)
    yield worst(instance.judge_gradient("gradient", result))
    yield _judge_rows(instance, result, batched[0])


def _judge_rows(instance: Instance, result: Result, name: str) -> Record:
    """The gradient in a batched input, each row against its own size."""
    expected = instance.expected_gradient(result["cotangent"], [name])[name]
    # A tolerance that is not relative may be an absolute one on the adjoint, too.
    bound = max(instance.bound(1), instance.context.bound(instance.condition, 1, state=result["cotangent"]))
    return instance.context.compare(
        f"each row's gradient in {name}", result["gradients"][name], expected, bound, by_row=True
    )


@check("large-batch", "fixed_point", modes=modes.exact, thorough="longer")
def large_batch(context: CheckContext) -> Iterator[Record]:
    """Root and gradient of 1,101 rows, of which one contracts at 0.9 and the others at once."""
    slopes, x = np.array([[0.02], [0.1], [0.9]]), context.rng.uniform(1, 2, (BATCH, 2))
    params = mixed_params(BATCH, 2, a=slopes, V=[[0.0, 0.01], [0.0, 0.0]], x=(1 - slopes) * x)
    return _judge_among_many(FixedPoint(context, params, np.zeros_like(x)), ["x", "a", "q", START])


@check("large-batch", "dae_step", slow=True, costly=True, thorough="longer")
def large_dae_batch(context: CheckContext) -> Iterator[Record]:
    """Step and gradient of 1,101 samples, of which one needs several more Newton iterations."""
    return _judge_among_many(one_step(context, PARABOLA, 0.2, y=[0.05, 0.1, 4.0]), [Y, Z])


@check("many-points", "physics_loss", modes=modes.exact, costly=True, slow=True, **ON_DECAY)
def many_points(context: CheckContext) -> Iterator[Record]:
    """Values and gradient at 301 collocation points."""
    return Network(context, points=POINTS).judge()


@check("cotangent-rows", "fixed_point", modes=modes.exact, cross="modes")
def cotangent_rows(context: CheckContext) -> Iterator[Record]:
    """A slow row with a small cotangent keeps its gradient beside a fast row with a huge one."""
    slopes = np.array([[0.1], [0.9], [0.5]])
    params = mixed_params(a=slopes, x=(1 - slopes) * context.rng.uniform(1, 2, (BATCH, WIDTH)))
    params["V"] = np.diag(np.linspace(-0.3, -0.01, WIDTH))
    instance = FixedPoint(context, params, np.zeros((BATCH, WIDTH)))

    def attempt() -> Record:
        return _judge_rows(instance, instance.differentiate(COTANGENT_SIZES * instance.cotangent), "x")

    if context.subject.relative:
        yield attempt()
    else:
        # The huge row cannot meet an absolute tolerance, and saying so is right.
        yield context.right_or_loud(
            "each row's gradient in x", attempt, lambda: worst(ordinary(context).judge())
        )


@check("cotangent-rows", "dae_step", cross="modes", slow=True)
def dae_cotangent_rows(context: CheckContext) -> Iterator[Record]:
    """A sample with a small cotangent keeps its gradient beside one with a huge cotangent."""
    instance = one_step(context, PARABOLA, 0.5)
    yield _judge_rows(
        instance, instance.differentiate(COTANGENT_SIZES[:2] * (1 + abs(instance.cotangent))), Y
    )
