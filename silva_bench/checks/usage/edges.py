"""Calls at the edge of what makes sense: settings that cannot be met, no rows, a map that is not one map."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.dae.instance import DaeSteps
from silva_bench.checks.dae.probes import PARABOLA
from silva_bench.checks.equilibrium.instance import FixedPoint, ordinary
from silva_bench.checks.factor.solves import factor_instance
from silva_bench.checks.instance import Instance
from silva_bench.checks.usage.layers import check_each_layer
from silva_bench.frameworks import Array
from silva_bench.records import Record
from silva_bench.subjects import Subject
from silva_problems.layers import random_factor


def _guards(subject: Subject) -> bool:
    return subject.strict and bool(subject.errors)


def _vouches(subject: Subject) -> bool:
    return bool(subject.default_tol)


@check_each_layer(
    "bad-settings",
    subjects=_guards,
    cross="first",
    costly=True,
)
def bad_settings(instance: Instance) -> Iterator[Record]:
    """For strict subjects that name their errors, a negative or NaN tolerance or budget is one of them."""
    for name, value in (("tol", -1e-6), ("tol", np.nan), ("max_iter", -1)):
        yield instance.must_fail(f"{name}={value}", instance, **{name: value})


def empty_batch(context: CheckContext, instance: Instance, shape: tuple[int, ...]) -> Iterator[Record]:
    """A batch of no rows gives a result of no rows, and no failure."""
    observed = instance.solve()["output"].shape
    yield context.holds("shape", observed == shape, f"it is {observed}, not {shape}")


def _on_no_rows(function: str, build: Callable[[CheckContext], Instance], shape: tuple[int, ...]) -> None:
    register = check("empty-batch", function, subjects=_vouches, slow=True, costly=True)
    register(wraps(empty_batch)(lambda context: empty_batch(context, build(context), shape)))


def _factor_of_no_rows(context: CheckContext) -> Instance:
    drawn = random_factor(context.rng)
    return factor_instance(context, drawn | {name: drawn[name][:0] for name in "xz"}, "input")


_on_no_rows(
    "dae_rollout",
    lambda context: DaeSteps(context, PARABOLA, np.zeros((0, 1)), np.zeros((0, 1)), np.arange(3.0)),
    (2, 0, 2),
)
_on_no_rows("factor_solve", _factor_of_no_rows, (0, 2))


@check("changed-map", "fixed_point", subjects=_guards, backends=("torch",), slow=True)
def changed_map(context: CheckContext) -> Iterator[Record]:
    """For strict subjects that name their errors, a map that differs once it is recorded is a failure."""
    import torch

    def two_faced(xp: Any, params: tuple[Array, ...], z: Array) -> Array:
        return z / 2 + params[0] * (1 + params[1] * torch.is_grad_enabled())

    x = context.rng.uniform(1, 2, (3, 2))
    # Only the smallest row changes, and by little.
    params = {"x": x * [[1e3], [1], [1]], "change": np.array([[0], [1e-4], [0]])}
    instance = FixedPoint(context, params, 0 * x, two_faced)

    def solves_what_it_differentiates() -> Record:
        root = 2 * params["x"] * (1 + params["change"])
        return context.compare(
            "root", instance.differentiate()["output"], root, context.bound(2), by_row=True
        )

    yield context.right_or_loud("root", solves_what_it_differentiates, ordinary(context).judge_solution)
