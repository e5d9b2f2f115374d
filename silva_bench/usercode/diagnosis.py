"""Why a gradient is wrong, what to do about it, and how large an error that reason excuses."""

from typing import NamedTuple

from silva_bench.frameworks.models import Blocks, Cause, IdealModel
from silva_bench.frameworks.models.base import distance

LOOSE_SOLVE = 1e-2
"""By default, an error up to this passes if a loose solve or float32 rounding explains it."""
HALF_PRECISION = 0.1
"""The same for rounding to float16 or bfloat16: a dozen roundings of the latter."""


class Diagnosis(NamedTuple):
    cause: Cause
    message: str
    excused: float = 0.0
    """The largest error that passes for this reason when the user states no `rtol`."""


FAULT = Diagnosis(
    Cause.FAULT,
    "The gradient is not the derivative of the loss. Look for a detached value, "
    "a wrong custom backward or hook, or a missing transpose.",
)
ADJOINT_SOLVE = Diagnosis(
    Cause.ADJOINT_SOLVE,
    "The adjoint solve stops short. Raise its iteration budget or tighten its tolerance.",
    LOOSE_SOLVE,
)
APPROXIMATION = Diagnosis(
    Cause.APPROXIMATION,
    "The backward pass solves no adjoint equation: it goes through the last step or few, as in JFB, phantom "
    "or Neumann gradients. Restore the implicit backward, or state the rtol that you accept.",
)
NOT_FINITE = Diagnosis(
    Cause.FAULT,
    "The gradient is not finite. Look for a root, norm or logarithm of zero, even under a where.",
)
COTANGENT = Diagnosis(
    Cause.FAULT,
    "The gradient of -loss is not minus that of the loss: a custom backward ignores its incoming gradient.",
)
STALE = Diagnosis(
    Cause.FAULT,
    "The loss does not change with a parameter that has a gradient. If a weight is computed from it, as in "
    "weight normalisation, compute that inside the loss.",
)


def rounding(half_precision: bool) -> Diagnosis:
    message = "The backward pass is right in float64, so the error is rounding."
    if half_precision:
        return Diagnosis(
            Cause.FAULT, f"{message} Keep more of it in float32, or scale the loss.", HALF_PRECISION
        )
    return Diagnosis(Cause.FAULT, f"{message} Look for cancellation or underflow.", LOOSE_SOLVE)


def no_equilibrium(evidence: str) -> Diagnosis:
    return Diagnosis(
        Cause.NO_EQUILIBRIUM,
        f"The transition has no stable equilibrium: {evidence}. An implicit gradient needs one: make the map "
        "deterministic and more contractive, or differentiate through the iterations.",
    )


def diagnose(
    ideal: IdealModel, claimed: Blocks, exact: Blocks | None, error: float, rtol: float
) -> Diagnosis:
    """Split `error` between the forward and the backward pass. `exact` is the true gradient, if known."""
    at_root = ideal.gradient_at_root()
    scale = distance(exact or claimed, {name: 0 * block for name, block in claimed.items()})
    forward = distance(claimed, at_root) / scale if scale else 0.0
    backward = distance(at_root, exact) / scale if exact and scale else max(error - forward, 0.0)
    cause = Cause.FORWARD_SOLVE
    if not backward <= min(rtol, error / 2):
        cause = ideal.backward_cause(at_root, confirmed=exact is not None)
    if cause is Cause.FAULT:
        return FAULT
    if (cause is not Cause.APPROXIMATION or ideal.residual > LOOSE_SOLVE) and not ideal.is_stable():
        return no_equilibrium("the Jacobian's spectral radius at the root is above 1")
    # If the residual is too small to matter so much, the backward reuses the solver's path, as SHINE does.
    if cause is Cause.APPROXIMATION or (forward > 30 * ideal.residual**0.5 and forward > LOOSE_SOLVE):
        return APPROXIMATION
    if cause is Cause.ADJOINT_SOLVE and not forward > backward:
        return ADJOINT_SOLVE
    return Diagnosis(
        Cause.FORWARD_SOLVE,
        f"The forward solve stops short of its root, at a relative residual of {ideal.residual:.1g}. "
        "Raise its iteration budget or tighten its tolerance.",
        LOOSE_SOLVE,
    )
