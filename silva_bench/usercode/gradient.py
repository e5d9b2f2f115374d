"""`check_gradient`: the gradient of a model as it is trained, against a float64 reference."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from silva_bench.constructions.validation import require_count
from silva_bench.errors import InputError
from silva_bench.frameworks.models import BoundLoss, Cause, bind_loss
from silva_bench.records import MAX_SEED, Verdict
from silva_bench.usercode import diagnosis
from silva_bench.usercode.arguments import require_function
from silva_bench.usercode.progress import progress
from silva_bench.usercode.result import GradientResult
from silva_bench.usercode.term import Term

_BLOCK_ALLOWANCE = 10
"""Where a term's error is explained and accepted, how many times as far off one of its blocks may be."""

RANDOM = (
    "The term changes between identical calls, although the random generators in reach were rewound. "
    "Draw its noise and its batch outside the loss."
)
ROUGH = (
    "The term is too rough here for finite differences to decide. Move off a kink, "
    "such as a ReLU at exactly 0, or take a large constant out of the loss."
)
CONSTANT = (
    "No term changes with any parameter, so nothing was checked. "
    "Compute the loss from its argument, and pass a module rather than its state_dict."
)


@dataclass(frozen=True)
class GradientRow:
    """`error`, `uncertainty` and `bound` are relative to the size of this block's gradient."""

    term: str
    parameter: str
    verdict: Verdict
    error: float
    uncertainty: float
    bound: float
    message: str


def check_gradient(
    loss: Callable[[Any], Any],
    params: Any,
    transition: Any = None,
    *,
    rtol: float | None = None,
    seed: int = 0,
) -> GradientResult:
    """Check the gradient of each term of `loss(params)` in each block of `params`, with the model as it is.

    A gradient passes if it is within `rtol` of the derivative of the ideal equilibrium model, or of what
    was really computed. Parameters, their `.grad`, buffers and random generators are left as they were.

    Args:
        loss: A function of `params` that returns a scalar or a dict of scalars.
        params: A torch or JAX array, a module, or a dict, list or tuple of them. An iterator, such as
            `model.parameters()`, becomes a list.
        transition: The torch submodule that is iterated to a fixed point, or its dotted name in `params`.
            By default it is searched for.
        rtol: The relative error allowed. By default 1e-2 in float32, and in float64 2e-5, or 1e-2 where a
            loose solve explains the error.
        seed: Picks the directions of the finite differences.

    Returns:
        The verdict, a row for each term and block, and the worst term's `error`, `cosine` and `cause`.
    """
    require_function("loss", loss, "params")
    params = list(params) if isinstance(params, Iterator) else params
    if rtol is not None and not (isinstance(rtol, Real) and 0 < float(rtol) < 1):
        raise InputError(f"rtol must lie between 0 and 1, not {rtol!r}")
    require_count("seed", seed, least=0, most=MAX_SEED)
    with (
        progress("check_gradient") as show,
        np.errstate(all="ignore"),
        bind_loss(loss, params, transition) as bound,
    ):
        return judge(bound, rtol, seed, show)


def judge(loss: BoundLoss, rtol: float | None, seed: int, show: Callable[[str], None]) -> GradientResult:
    if not loss.blocks:
        raise InputError("params holds no trainable floating-point array")
    for name, block in loss.blocks.items():
        if not np.isfinite(block).all():
            raise InputError(f"parameter {name!r} holds NaN or infinity")
    for name, value in loss.values.items():
        if not np.isfinite(value).all():
            raise InputError(f"term {name!r} is {value.item()} at the given parameters")
    terms = [Term(loss, name, rtol, seed, show) for name in loss.values]
    results = [_result(term, list(loss.blocks), stated=rtol is not None) for term in terms]
    rows = tuple(row for result in results for row in result.rows)
    if all(term.is_constant for term in terms):
        return GradientResult(
            tuple(replace(row, verdict=Verdict.INCONCLUSIVE, message=CONSTANT) for row in rows)
        )
    worst = max(results, key=lambda found: (found.verdict is Verdict.FAIL, not found.ok, found.error))
    return replace(worst, rows=rows)


def _result(term: Term, names: list[str], stated: bool) -> GradientResult:
    """`stated` says whether the user gave `rtol`."""
    if term.is_random:
        row = GradientRow(term.name, "", Verdict.INCONCLUSIVE, np.nan, np.nan, term.rtol, RANDOM)
        return GradientResult(tuple(replace(row, parameter=name) for name in names))
    found, why = term.measure()
    accepted = why.excused if not stated else term.rtol * (why.cause is not Cause.FAULT)
    excused = found.overall(term.rtol) is Verdict.FAIL and found.error <= accepted
    bound = _BLOCK_ALLOWANCE * accepted if excused else term.rtol
    notes = {
        Verdict.PASS: [why.message] * excused,
        Verdict.FAIL: [why.message, *term.notes],
        Verdict.INCONCLUSIVE: [ROUGH, *term.notes],
    }
    # These faults show without a reference, and overrule it.
    proven, fault = dict.fromkeys(term.not_finite, np.inf), diagnosis.NOT_FINITE
    if not proven and found.overall(bound) is Verdict.PASS:
        proven, fault = term.cotangent_errors(), diagnosis.COTANGENT
    rows = []
    for block in found.blocks:
        verdict, name = (
            found.verdict(block, bound),
            " ... ".join(dict.fromkeys([block.names[0], block.names[-1]])),
        )
        error, uncertainty = found.relative(block, block.error), found.relative(block, block.uncertainty)
        row = GradientRow(term.name, name, verdict, error, uncertainty, bound, " ".join(notes[verdict]))
        if errors := [proven[key] for key in block.names if key in proven]:
            row = replace(row, verdict=Verdict.FAIL, error=max(errors), message=fault.message)
        rows.append(row)
    if proven:
        return GradientResult(tuple(rows), max(proven.values()), found.cosine, fault.cause.value)
    cause = why.cause.value if found.overall(bound) is Verdict.FAIL else None
    return GradientResult(tuple(rows), found.error, found.cosine, cause)
