"""Arguments of an equilibrium that share memory or history."""

from collections.abc import Iterator

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.equilibrium.instance import FixedPoint
from silva_bench.checks.instance import Layer, Program
from silva_bench.checks.usage.scripts import judge_apart
from silva_bench.frameworks import Array, Arrays, Tree
from silva_bench.records import Record
from silva_problems.fixed_points import BATCH, WIDTH, matrix_with_norm, mixed_params

W, V, X = map(list(mixed_params()).index, ("W", "V", "x"))


def _replacing(index: int, replacement: Program) -> Program:
    """Input `index` is `replacement(layer, inputs)`."""

    def program(arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array) -> Tree:
        def aliased(*leaves: Array) -> Tree:
            arguments = list(leaves)
            arguments[index] = replacement(layer, leaves)
            return layer(*arguments)

        return arrays.pullback(aliased, inputs, cotangent)

    return program


TIED = {
    "one tensor as two parameters": _replacing(V, lambda layer, leaves: leaves[W]),
    "one parameter computed from another": _replacing(V, lambda layer, leaves: 1 * leaves[W]),
}
STARTS = {
    "the input as the start": _replacing(-1, lambda layer, leaves: leaves[X]),
    "an expanded start": _replacing(-1, lambda layer, leaves: leaves[-1].detach()[:1].expand_as(leaves[-1])),
    "an earlier root as the start": _replacing(
        -1, lambda layer, leaves: layer(*(0.9 * leaf for leaf in leaves))[0]
    ),
}


def _summed(arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array) -> Tree:
    """The backward pass of a sum hands on one element, expanded."""
    return arrays.pullback(layer, inputs, cotangent[0, 0].expand_as(cotangent))


@check("aliasing", "fixed_point", backends=("torch",), modes=modes.exact, cross="modes")
def aliasing(context: CheckContext) -> Iterator[Record]:
    """Tied parameters, the loss `z.sum()`, and a start that is the input, expanded, or an earlier root."""
    matrix = matrix_with_norm(context.rng, WIDTH, 0.15)
    x = context.rng.uniform(1, 2, (BATCH, WIDTH))
    instance = FixedPoint(context, mixed_params(W=matrix, V=matrix, x=x), np.zeros_like(x))
    instance.cotangent = np.ones_like(x)
    apart = instance.expected_gradient(instance.cotangent, instance.judged())
    tied = apart | {"W": apart["W"] + apart["V"], "V": 0 * apart["V"]}
    for label, program in (TIED | STARTS | {"an expanded cotangent": _summed}).items():

        def judge(label: str = label, program: Program = program) -> Iterator[Record]:
            result = instance.differentiate(program=program)
            yield instance.judge_value("root", result)
            yield from instance.judge_gradient("gradient", result, expected=tied if label in TIED else apart)

        yield judge_apart(instance, label, judge)
