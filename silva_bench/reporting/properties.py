"""Which column of the scoreboard a record speaks to."""

from silva_bench.records import Record

VALUE, GRADIENT, SECOND, LOUD, SCALE, MEMORY = PROPERTIES = (
    "Value",
    "Gradient",
    "Second derivative",
    "Loud failure",
    "Scale",
    "Memory",
)
EXTRAS = FORWARD, STIFF = "Forward mode", "Stiff"
"""What only some solvers claim, and is shown only beside the modes."""

# A check that is not named here speaks of the value or of the gradient, as each record's quantity says.
CHECKS = {
    GRADIENT: (
        "gradient solved-start-gradient backward-order vmap jfb neumann phantom unrolled shine-refinement "
        "shine-secant each-output fast-decay scheme-derivative arguments rollout-arguments call-history "
        "rollout-call-history partly-frozen rollout-partly-frozen aliasing habits "
        "rollout-habits torch-func rollout-torch-func torch-compile gradient-direction"
    ),
    SECOND: "second-derivative second-derivative-in-scan rollout-second-derivative",
    LOUD: (
        "no-root no-solution nan nan-input nan-later blow-up small-budget budget adjoint-budget random-map "
        "singular-jacobian failure-passed-on index misspelling tiny-steps reported-residual non-square-root "
        "overflowed-cotangent"
    ),
    SCALE: (
        "scale cotangent-scale cotangent-rows loss-scale row-independence samples-apart wide-extremes "
        "no-clipping overflow small-entries contrast"
    ),
    MEMORY: (
        "memory-iterations memory-width memory-steps memory-edges memory-edges-compiled matrix-free-memory "
        "repeated-calls"
    ),
    FORWARD: "forward-mode",
    STIFF: "stiff stiff-order singular-perturbation",
}
_BY_CHECK = {check: name for name, checks in CHECKS.items() for check in checks.split()}


def property_of(record: Record) -> str:
    # A record that stands for several names the one that failed in its message.
    derivative = any(word in record.quantity + record.message for word in ("gradient", "tangent"))
    return _BY_CHECK.get(record.check) or (GRADIENT if derivative else VALUE)
