"""A contraction so slow that progress looks like a stall."""

from collections.abc import Iterator

from silva_bench.checks import modes
from silva_bench.checks.answers import SHORT
from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.equilibrium.instance import START, FixedPoint, ordinary
from silva_bench.checks.summaries import worst
from silva_bench.records import Record
from silva_problems.fixed_points import affine

CONTRACTION = 0.999
# The residual is then 1e-7, which passes for "as good as it gets", and Picard needs 9,000 steps more.
NEAR = 1e-4
# Picard spends all of it, so it is only just above 1,000, where a solver may have a cap of its own.
EAGER_BUDGET = 1100


@check("slow-contraction", "fixed_point", modes=modes.exact)
def slow_contraction(context: CheckContext) -> Iterator[Record]:
    """At contraction 0.999 the root, from afar and from nearby, and the gradient are right or fail loudly."""
    instance, usual = FixedPoint(context, *affine(context.rng, CONTRACTION, "slow")), ordinary(context)
    if not context.subject.compiles:
        instance.settings["max_iter"] = EAGER_BUDGET
    yield instance.right_or_loud("root from afar", usual, max_iter=SHORT)
    instance.inputs[START] = instance.reference.z * (1 + NEAR)
    yield instance.right_or_loud("root from nearby", usual)
    if modes.loud_backward(context.mode):
        instance.start_at_root()
        yield context.right_or_loud(
            "gradient",
            lambda: worst(instance.judge_gradient("gradient", instance.differentiate())),
            lambda: worst(usual.judge()),
        )
