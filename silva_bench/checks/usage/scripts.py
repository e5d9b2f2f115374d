"""What differs between a test and a training script: how arguments arrive, grad mode, and earlier calls."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

from silva_bench.checks import modes
from silva_bench.checks.failures import SubjectError
from silva_bench.checks.instance import Instance, Layer, Program, converged
from silva_bench.checks.summaries import worst
from silva_bench.checks.usage import styles
from silva_bench.checks.usage.layers import check_each_layer
from silva_bench.frameworks import Array, Arrays, Tree
from silva_bench.records import DTYPES, Record, Verdict

ON_TORCH: dict[str, Any] = {"backends": ("torch",), "modes": modes.exact}


def judge_apart(
    instance: Instance, label: str, judge: Callable[[], Iterable[Record]], optional: bool = False
) -> Record:
    """One record, so that an exception in one way of calling does not hide the others."""
    try:
        return worst(judge(), label)
    except SubjectError as error:
        return instance.context.no_answer(error, label, optional)


def judge_programs(
    instance: Instance, programs: Mapping[str, Program], optional: bool = False
) -> Iterator[Record]:
    expected = instance.expected_gradient(instance.cotangent, instance.judged())
    for label, program in programs.items():

        def judge(program: Program = program) -> Iterator[Record]:
            result = instance.differentiate(program=program)
            yield instance.judge_value("value", result)
            yield from instance.judge_gradient("gradient", result, expected=expected)

        yield judge_apart(instance, label, judge, optional)


@check_each_layer("arguments", **ON_TORCH)
def arguments(instance: Instance) -> Iterator[Record]:
    """Inputs that are not leaves or not contiguous, two calls in one graph, and `autograd.grad`."""
    yield from judge_programs(instance, styles.ARGUMENTS)
    # A layer that calls `backward` itself cannot offer this, as a re-entrant checkpoint cannot.
    yield from judge_programs(instance, {"autograd.grad": styles.by_autograd_grad}, optional=True)


@check_each_layer("call-history", **ON_TORCH)
def call_history(instance: Instance) -> Iterator[Record]:
    """No earlier or later call changes an answer: an optimiser step, an evaluation, a failure."""
    return judge_programs(instance, styles.HISTORIES)


@cache
def _training_only(trainable: tuple[int, ...]) -> Program:
    def program(arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array) -> Tree:
        def of_trainable(*leaves: Array) -> Tree:
            chosen = dict(zip(trainable, leaves, strict=True))
            return layer(*(chosen.get(index, frozen) for index, frozen in enumerate(inputs)))

        result, gradients = arrays.pullback(
            of_trainable, tuple(inputs[index] for index in trainable), cotangent
        )
        found = dict(zip(trainable, gradients, strict=True))
        return result, tuple(found.get(index, 0 * frozen) for index, frozen in enumerate(inputs))

    return program


@check_each_layer("partly-frozen", modes=modes.exact, costly=True)
def partly_frozen(instance: Instance) -> Iterator[Record]:
    """With every other input frozen, the rest keep their gradients."""
    names, judged = list(instance.inputs), instance.judged()
    expected = instance.expected_gradient(instance.cotangent, judged)
    for label, trainable in (("first input trained", judged[::2]), ("first input frozen", judged[1::2])):

        def judge(trainable: list[str] = trainable) -> Iterator[Record]:
            result = instance.differentiate(program=_training_only(tuple(map(names.index, trainable))))
            records = instance.judge_gradient("gradient", result, expected=expected)
            return (record for name, record in zip(judged, records, strict=True) if name in trainable)

        yield judge_apart(instance, label, judge)


@check_each_layer("grad-mode", backends=("torch",), modes=modes.solves)
def grad_mode(instance: Instance) -> Iterator[Record]:
    """The value under `no_grad`; under `inference_mode` it is right or refused."""
    # A physics loss holds a derivative, which a subject may take with autograd.
    needs_autograd = instance.context.case.construction == "physics"

    def judge(program: Program) -> list[Record]:
        return [instance.judge_value("value", converged(instance.run(program)))]

    yield judge_apart(instance, "no_grad", partial(judge, styles.without_gradients), needs_autograd)
    record = judge_apart(instance, "inference_mode", partial(judge, styles.in_inference_mode), optional=True)
    # Not even a strict subject can take Jacobian products with autograd there.
    yield replace(record, verdict=Verdict.UNSUPPORTED) if record.verdict == Verdict.REFUSED else record


@check_each_layer(
    "default-settings",
    modes=modes.exact,
    dtypes=DTYPES,
    subjects=lambda subject: bool(subject.default_tol),
    cross="first",
)
def default_settings(instance: Instance) -> Iterator[Record]:
    """Given no `tol` and no `max_iter`, value and gradient meet the declared `default_tol`."""
    return instance.at_defaults().judge()
