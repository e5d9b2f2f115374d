"""The Poisson equilibrium of the Burg mirror step."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.instance import Blocks, Instance
from silva_bench.records import DTYPES, Record
from silva_problems.layers import MirrorProblem, linear_regularizer
from silva_reference import mirror

BUDGET = 2000


def call_equilibrium(xp: Any, function: Any, inputs: Blocks, fixed: tuple, **options: Any) -> Any:
    operator, observation, weight = inputs.values()
    result = function(operator, observation, linear_regularizer, (weight,), *fixed, **options)
    return result["output"], result


def from_problem(
    context: CheckContext, size: float = 1.0, start: float = 1.0, step_factor: float = 1.0
) -> Instance:
    """The problem with x measured in other units, so that the answer is `size` times as large."""
    drawn, step_size = context.problem.draw(context.rng), step_factor * context.problem.step_size
    answer = size * drawn["answer"]
    inputs = {
        "operator": drawn["operator"] / size,
        "observation": drawn["observation"],
        "weight": drawn["weight"] / size**2,
    }
    model = partial(mirror.equilibrium, near=answer, step_size=step_size)
    return Instance(
        context,
        call_equilibrium,
        model,
        inputs,
        (np.full_like(answer, size * start),),
        step_size=step_size,
        max_iter=BUDGET,
    )


@check("equilibrium", "mirror_equilibrium", form=MirrorProblem, dtypes=DTYPES, cross="cover")
def equilibrium(context: CheckContext) -> Iterator[Record]:
    """The minimiser and its intensity; the gradient in the counts, the operator and the regulariser."""
    instance = from_problem(context)
    yield from instance.judge()
    if "intensity" in instance.result:
        expected = instance.reference.output @ instance.inputs["operator"].T
        yield context.compare("intensity", instance.result["intensity"], expected, instance.bound())


@check("no-clipping", "mirror_equilibrium", form=MirrorProblem, problems=("burg-deblurring",))
def no_clipping(context: CheckContext) -> Iterator[Record]:
    """Very large and very small answers are not clipped."""
    for size in (1e-8, 1e8) if context.subject.relative else (0.01, 100.0):
        yield from from_problem(context, size).judge(f"answers of {size:g}", ["observation"])


@check("stays-positive", "mirror_equilibrium", form=MirrorProblem, problems=("burg-mirror",))
def stays_positive(context: CheckContext) -> Iterator[Record]:
    """Distant starts reach the positive root, not zero or a negative one; a long step is right or loud."""
    for start in (1e-6, 1e3):
        yield from from_problem(context, start=start).judge(f"start at {start:g}", ["observation"])
    yield from_problem(context, step_factor=10).right_or_loud("long step", from_problem(context))


def _call_step(xp: Any, function: Any, inputs: Blocks, fixed: tuple, *, tol: float, step_size: float) -> Any:
    operator, observation, weight, x = inputs.values()
    result = function(operator, observation, linear_regularizer, (weight,), x, step_size=step_size)
    return result["output"], result


@check("step", "mirror_step", form=MirrorProblem, problems=("burg-deblurring",))
def step(context: CheckContext) -> Iterator[Record]:
    """One step away from the equilibrium is the documented Burg step, and so is its gradient."""
    drawn, step_size = context.problem.draw(context.rng), context.problem.step_size

    def model(solve: Any, operator: Any, counts: Any, weight: Any, x: Any) -> np.ndarray:
        return x / (1 + step_size * x * ((1 - counts / (x @ operator.T)) @ operator + weight * x))

    inputs = {name: drawn[name] for name in ("operator", "observation", "weight")}
    inputs["x"] = drawn["answer"] * context.rng.uniform(0.7, 1.3, drawn["answer"].shape)
    yield from Instance(context, _call_step, model, inputs, step_size=step_size).judge()
