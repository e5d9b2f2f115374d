"""Work against precision: the processor time of value and gradient, as the tolerance tightens."""

from collections.abc import Iterator
from functools import partial
from time import process_time
from typing import Any

import numpy as np

from silva_bench.checks import bounds, modes
from silva_bench.checks.answers import AMPLE, call_solver
from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.equilibrium.instance import FixedPoint
from silva_bench.checks.failures import SubjectError, describe
from silva_bench.checks.instance import Instance
from silva_bench.checks.linear import linear_model
from silva_bench.checks.ode.instance import OUTPUTS, InitialValueProblem, adaptive, reverse_mode
from silva_bench.frameworks import Array
from silva_bench.frameworks.meters import Call, Prepare
from silva_bench.records import Record
from silva_bench.subjects.modes import TUNED, Mode
from silva_problems.fixed_points import saturating

TOLERANCES = (1e-3, 1e-6, 1e-9)
SAMPLES, SAMPLE_SECONDS = 3, 0.02


def _usual(mode: Mode) -> bool:
    """`bench --peers` races the tuned ones."""
    return mode.exact and TUNED not in mode.traits


def _processor_seconds(prepare: Prepare) -> float:
    """Of one warmed call. Unlike wall time, it hardly changes with what else the machine runs."""
    samples = []
    for _ in range(SAMPLES):
        spent: list[float] = []
        while sum(spent) < SAMPLE_SECONDS:
            call, start = prepare(), process_time()
            call()
            spent.append(process_time() - start)
        samples.append(float(np.mean(spent)))
    return min(samples)


def _calls(instance: Instance, tol: float) -> tuple[Prepare, Prepare]:
    """For the value, and for value and gradient. They are compiled with care, as a user's would be."""
    context, arrays = instance.context, instance.context.arrays
    function = partial(context.subject.functions[context.check.function], **context.mode)
    judged = instance.judged()
    inputs, fixed, cotangent = arrays.native((instance.inputs, instance.fixed, instance.cotangent))

    def output(learned: list[Array]) -> Array:
        named = inputs | dict(zip(judged, learned, strict=True))
        return instance.call(arrays.xp, function, named, fixed, **instance.settings | {"tol": tol})[0]

    def loss(learned: list[Array]) -> Array:
        return arrays.xp.sum(cotangent * output(learned))

    learned = [inputs[name] for name in judged]
    value: Call = arrays.value(output, learned) if context.subject.jit else partial(output, learned)
    return lambda: value, arrays.value_and_gradient(lambda: (loss, learned), jit=context.subject.jit)


def _flat(blocks: Any) -> np.ndarray:
    return np.concatenate([np.ravel(block) for block in blocks])


def _study(instance: Instance, description: str) -> Iterator[Record]:
    """The verdict is for the tightest tolerance, and the details hold every point."""
    context, calls = instance.context, {tol: _calls(instance, tol) for tol in TOLERANCES}
    gradient = _flat(instance.expected_gradient(instance.cotangent, instance.judged()).values())
    for order, quantity, expected in ((0, "value", instance.expected_output), (1, "gradient", gradient)):
        points = []
        for tol in TOLERANCES:
            prepare = calls[tol][order]
            try:
                result, seconds = context.arrays.numpy(prepare()()), _processor_seconds(prepare)
            except Exception as error:
                raise SubjectError(describe(error)) from error
            observed = _flat(result[1]) if order else result
            points.append(
                {"tol": tol, "seconds": seconds, "error": bounds.relative_error(observed, expected)}
            )
        details = {"points": points, "problem": description}
        yield context.compare(quantity, observed, expected, instance.bound(order, tol), details=details)


@check("work-precision", "fixed_point", modes=_usual, thorough="only")
def of_equilibria(context: CheckContext) -> Iterator[Record]:
    """The time and error of root and gradient at three tolerances, for the scoreboard."""
    instance = FixedPoint(context, *saturating(context.rng, 0.9, "symmetric", shape=(8, 16)))
    yield from _study(instance, "a tanh layer, 8 x 16, contraction 0.9")


def _ring_matvec(xp: Any, params: tuple[Array, ...], x: Array) -> Array:
    return params[0] * x - xp.roll(x, 1) - xp.roll(x, -1)


@check("work-precision", "linear_solve", modes=_usual, thorough="only")
def of_linear_solves(context: CheckContext) -> Iterator[Record]:
    """The time and error of solution and gradient at three tolerances, for the scoreboard."""
    inputs = {"diagonal": context.rng.uniform(2.05, 2.5, 256), "b": context.rng.normal(size=256)}
    model = partial(linear_model, _ring_matvec)
    instance = Instance(context, call_solver, model, inputs, equation=_ring_matvec, max_iter=AMPLE)
    yield from _study(instance, "a positive definite ring of 256")


@check(
    "work-precision",
    "ode_solve",
    modes=modes.both(_usual, modes.both(adaptive, reverse_mode)),
    thorough="only",
)
def of_odes(context: CheckContext) -> Iterator[Record]:
    """The time and error of states and gradient at three tolerances, for the scoreboard."""
    instance = InitialValueProblem(context, times=8 * OUTPUTS, in_times=False)
    yield from _study(instance, "a forced oscillator, 2 states")
