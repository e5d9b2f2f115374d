"""A layer inside its framework's everyday machinery. A subject may refuse any of it, but not be wrong."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.equilibrium.instance import START, FixedPoint, ordinary
from silva_bench.checks.failures import SubjectError
from silva_bench.checks.instance import Instance, pullback
from silva_bench.checks.usage import habit_programs as programs
from silva_bench.checks.usage.layers import check_each_layer
from silva_bench.checks.usage.scripts import ON_TORCH, judge_apart, judge_programs
from silva_bench.records import Record, Verdict

T = TypeVar("T")
HALF_TOLERANCE = 2 * float(np.finfo(np.float16).eps)
"""About the least relative residual that a function computed in float16 can reach."""


def _refusable(body: Callable[[T], Iterable[Record]]) -> Callable[[T], Iterator[Record]]:
    """Even a strict subject may refuse these, which a plain custom `autograd.Function` does."""

    @wraps(body)
    def judge(given: Any) -> Iterator[Record]:
        context = given.context if isinstance(given, Instance) else given
        try:
            records = list(body(given))
        except SubjectError as error:
            records = [context.no_answer(error, optional=True)]
        for record in records:
            excused = context.subject.strict and record.verdict == Verdict.REFUSED
            yield replace(record, verdict=Verdict.UNSUPPORTED) if excused else record

    return judge


def _judge_tangent(instance: Instance) -> Record:
    """Against the gradient, which every reference has: <cotangent, J v> = <J^T cotangent, v>."""
    direction, cotangent = instance.direction(), instance.cotangent
    tangent = instance.run(programs.by_func_jvp, tuple(direction.values()))
    gradient, along = instance.expected_gradient(cotangent, instance.judged()), instance.comparable(direction)
    terms = np.concatenate([np.ravel(block * along[name]) for name, block in gradient.items()])
    return instance.context.compare(
        "tangent", np.vdot(cotangent, tangent), terms.sum(), instance.bound(1), floor=np.abs(terms).sum()
    )


@check_each_layer("torch-func", **ON_TORCH, cross="first")
@_refusable
def torch_func(instance: Instance) -> Iterator[Record]:
    """`torch.func.vjp`, `vmap` of it, `jvp` and batched cotangents are right, or refused."""
    yield from judge_programs(instance, programs.TRANSFORMS, optional=True)
    yield judge_apart(instance, "torch.func.jvp", lambda: [_judge_tangent(instance)], optional=True)


@check_each_layer("habits", modes=modes.exact, costly=True, cross="first")
@_refusable
def habits(instance: Instance) -> Iterator[Record]:
    """A checkpoint, a result changed in place and two threads on torch, and strict promotion and
    `shard_map` on JAX, are right or refused."""
    return judge_programs(instance, programs.HABITS[instance.context.case.backend], optional=True)


@check("torch-compile", "fixed_point", **ON_TORCH, slow=True)
@_refusable
def torch_compile(context: CheckContext) -> Iterator[Record]:
    """Inside `torch.compile`, value and gradient are right, or refused."""
    return judge_programs(ordinary(context), {"compiled": programs.compiled}, optional=True)


@check("autocast", "fixed_point", **ON_TORCH, slow=True, dtypes=("float32",))
@_refusable
def autocast(context: CheckContext) -> Iterator[Record]:
    """Under float16 autocast, value and gradient meet a tolerance that float16 allows, or are refused."""
    instance = ordinary(context)
    instance.settings["tol"] = HALF_TOLERANCE
    return judge_programs(instance, {"float16": programs.under_autocast}, optional=True)


@check("overflowed-cotangent", "fixed_point", modes=modes.exact, slow=True)
@_refusable
def overflowed_cotangent(context: CheckContext) -> Iterator[Record]:
    """An infinite cotangent gives a gradient that is not finite, as loss scaling expects, or is refused."""
    instance = ordinary(context)
    cotangent = instance.cotangent.copy()
    cotangent.flat[0] = np.inf
    _, gradients = instance.run(pullback, cotangent)
    hidden = all(np.isfinite(gradient).all() for gradient in gradients)
    yield context.holds("overflow", not hidden, "every gradient is finite, so the step would be taken")


@check("empty-batch", "fixed_point", modes=modes.exact, slow=True)
@_refusable
def empty_batch(context: CheckContext) -> Iterator[Record]:
    """A batch of no rows gives no rows, or is refused."""
    inputs = ordinary(context).inputs
    start = inputs.pop(START)
    params = {
        name: value[:0] if value.shape[:-1] == start.shape[:1] else value for name, value in inputs.items()
    }
    shape = FixedPoint(context, params, start[:0]).evaluate()["output"].shape
    yield context.holds("root", shape == start[:0].shape, f"its shape is {shape}, not {start[:0].shape}")
