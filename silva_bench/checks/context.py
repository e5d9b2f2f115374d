"""One check of one subject: calling it, judging its answers, and the verdicts."""

import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from os.path import commonprefix
from typing import Any

import numpy as np

from silva_bench.checks import bounds
from silva_bench.checks.catalogue import Check, all_checks
from silva_bench.checks.planning import NOT_OFFERED
from silva_bench.checks.problems import load_problem
from silva_bench.frameworks import Tree, arrays_for, tree_map
from silva_bench.records import Case, Record, Verdict
from silva_bench.subjects import Subject, is_installed, load_subject
from silva_reference.fixed_points import NoRootFound

# These come from a slip in the code, not from a decision to report failure.
CRASHES = (NameError, LookupError, AttributeError, TypeError, ZeroDivisionError)
# A gradient block this much smaller than the largest is mostly cancellation, so it is measured against that.
SMALL_BLOCK = 0.1


class NotConverged(Exception):
    """The subject flagged its own result as failed."""


class CheckContext:
    """What a check's body receives."""

    def __init__(self, case: Case, check: Check) -> None:
        self.case, self.check = case, check
        self.subject = load_subject(case.subject)
        self.arrays = arrays_for(case.backend, case.dtype, case.device)
        self.mode = self.subject.modes_of(check.function)[case.mode]
        self.problem: Any = check.form and load_problem(case.problem, check.form)
        self.tol = bounds.TOLERANCE[case.dtype]
        self.thorough = bool(case.settings.get("thorough"))
        # The same data for every subject, mode and dtype.
        self.rng = np.random.default_rng([case.seed, zlib.crc32(check.name.encode())])

    def offers(self, option: str) -> bool:
        return self.subject.offers(self.check.function, option)

    @contextmanager
    def twin(self) -> Iterator["CheckContext"]:
        """This context, with the same data, on our torch backend."""
        modes = load_subject("torch").modes_of(self.check.function)
        mode = self.case.mode if self.case.mode in modes else next(iter(modes))
        twin = CheckContext(replace(self.case, subject="torch", backend="torch", mode=mode), self.check)
        with twin.arrays.scope(self.case.seed):
            yield twin

    def run(self, program: Callable[..., Tree], *inputs: Tree, **static: Any) -> Tree:
        """`program(arrays, function, *inputs, **static)`, NumPy to NumPy, the mode's keywords bound.

        A module-level program is compiled once per worker for each mode, dtype, shape and `static`.
        """
        case = self.case
        identity = case.subject, self.check.function, case.mode, case.dtype, case.device
        compiled = _compiled(*identity, program, tuple(sorted(static.items())))
        return self.arrays.numpy(compiled(*self.arrays.native(inputs)))

    def rounded(self, tree: Tree) -> Tree:
        """Float64 copies of what the subject will see, so that the reference solves the same problem."""
        return tree_map(lambda leaf: np.asarray(leaf, self.case.dtype).astype(np.float64), tree)

    def bound(
        self,
        condition: float = 1.0,
        order: int = 0,
        *,
        state: np.ndarray | None = None,
        tol: float | None = None,
    ) -> float:
        """The rule of `bounds.bound`. `state` is the solved unknown, one row per system."""
        slack = 1.0 if self.subject.relative or state is None else bounds.convention_slack(state)
        tol = self.tol if tol is None else tol
        return bounds.bound(self.case.dtype, tol, condition=condition, order=order, slack=slack)

    def record(self, verdict: Verdict, quantity: str = "", **fields: Any) -> Record:
        return self.case.record(verdict, subject=self.subject.name, quantity=quantity, **fields)

    def holds(self, quantity: str, truth: Any, message: str, **fields: Any) -> Record:
        """A yes-or-no fact; `message` says what is wrong if it is false."""
        return self.record(
            Verdict.PASS if truth else Verdict.FAIL, quantity, message="" if truth else message, **fields
        )

    def at_most(self, quantity: str, value: float, limit: float, message: str, **fields: Any) -> Record:
        fields = {"expected": f"at most {limit:.6g}", "observed": f"{value:.6g}"} | fields
        return self.holds(quantity, value <= limit, message, error=float(value), bound=float(limit), **fields)

    def compare(
        self,
        quantity: str,
        observed: Any,
        expected: Any,
        bound: float,
        *,
        floor: float = 0.0,
        by_row: bool = False,
        suspects: Callable[[], Mapping[str, np.ndarray]] = dict,
        **fields: Any,
    ) -> Record:
        """Relative error against `bound`. `suspects()` gives known wrong answers by their diagnosis."""
        observed, expected = np.asarray(observed, np.float64), np.asarray(expected, np.float64)
        fields = {"expected": show(expected), "observed": show(observed), "bound": bound} | fields
        if observed.shape != expected.shape:
            return self.holds(quantity, False, f"shape {observed.shape}, not {expected.shape}", **fields)
        if not (bound < bounds.VACUOUS and np.isfinite(expected).all()):
            return self.record(
                Verdict.INCONCLUSIVE, quantity, message="too ill-conditioned to decide", **fields
            )
        error = bounds.relative_error(observed, expected, floor, by_row)
        message = "" if error <= bound else diagnose(observed, expected, bound, suspects())
        return self.holds(quantity, error <= bound, message, error=error, **fields)

    def compare_blocks(
        self,
        quantity: str,
        observed: Mapping[str, Any],
        expected: Mapping[str, Any],
        bound: float,
        suspects: Callable[[], Mapping[str, Mapping[str, np.ndarray]]] = dict,
        uncancelled: Mapping[str, float] | None = None,
        **fields: Any,
    ) -> Iterator[Record]:
        """One record, "`quantity` in NAME", for each named block of a gradient.

        A block is a sum whose terms may cancel while their errors do not. `uncancelled` gives their size.
        """
        floor = SMALL_BLOCK * max(float(np.linalg.norm(block)) for block in expected.values())
        wrong = lru_cache(suspects)

        def of(name: str) -> dict[str, np.ndarray]:
            return {diagnosis: blocks[name] for diagnosis, blocks in wrong().items()}

        for name, block in expected.items():
            yield self.compare(
                f"{quantity} in {name}",
                observed[name],
                block,
                bound,
                floor=max(floor, uncancelled[name] if uncancelled else 0.0),
                suspects=partial(of, name),
                **fields,
            )

    def right_or_loud(self, quantity: str, attempt: Callable[[], Record]) -> Record:
        """For a case that may be too hard: `attempt()` judges the answer, and a clear failure also passes."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                record = attempt()
            except CRASHES as error:
                return self.holds(quantity, False, f"the failure path crashes: {describe(error)}")
            except Exception as error:
                return self.record(Verdict.PASS, quantity, observed=describe(error))
        for warning in caught:
            if "converg" in f"{warning.category.__name__} {warning.message}".lower():
                return self.record(Verdict.PASS, quantity, observed=f"warned: {warning.message}")
        if record.verdict == Verdict.FAIL:
            return replace(record, message=f"no failure was reported; {record.message}")
        return record

    def must_fail(self, quantity: str, attempt: Callable[[], Any]) -> Record:
        """For a case with no answer: `attempt()` must raise, `NotConverged` if the subject only flags it."""
        return self.right_or_loud(
            quantity,
            lambda: self.holds(
                quantity, False, "there is no answer", expected="a failure", observed=show(attempt())
            ),
        )


@lru_cache(maxsize=256)
def _compiled(
    spec: str,
    function: str,
    mode: str,
    dtype: str,
    device: str,
    program: Callable[..., Tree],
    static: tuple[Any, ...],
) -> Callable[..., Tree]:
    subject = load_subject(spec)
    arrays = arrays_for(subject.backend, dtype, device)
    in_mode = partial(subject.functions[function], **subject.modes_of(function)[mode])
    bound = partial(program, arrays, in_mode, **dict(static))
    return arrays.compile(bound) if subject.jit else bound


def has_twin(subject: Subject) -> bool:
    """Only strict subjects are compared with our torch backend, so that others need not import torch."""
    return subject.strict and subject.name != "torch" and is_installed("torch")


def worst(records: Iterable[Record], quantity: str = "") -> Record:
    """One record for many: a failure if there is one, and the nearest to its bound.

    It is named `quantity`, or else after what all their names share, so that the name does not vary with
    the seed and a baseline can refer to it.
    """

    def badness(record: Record) -> tuple[bool, bool, float]:
        share = record.error / record.bound if record.error is not None and record.bound else 0.0
        return record.verdict == Verdict.FAIL, record.verdict != Verdict.PASS, share

    records = list(records)
    found = max(records, key=badness)
    shared = commonprefix([record.quantity for record in records]).removesuffix(" in ")
    message = found.message and f"{found.quantity}: {found.message}"
    return replace(found, quantity=quantity or shared, message=message)


def show(value: Any) -> str:
    flat = np.ravel(value)
    return ", ".join(f"{entry:.12g}" for entry in flat[:4]) + (", ..." if flat.size > 4 else "")


def describe(error: BaseException) -> str:
    """One line; JAX buries the cause of an error in compiled code under a traceback."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    causes = [line for line in lines if "Error: " in line]
    return f"{type(error).__name__}: {(causes[-1] if causes else lines[0])[:400]}"


def diagnose(
    observed: np.ndarray, expected: np.ndarray, bound: float, suspects: Mapping[str, np.ndarray]
) -> str:
    """Name the pattern that a wrong answer follows."""
    if not np.isfinite(observed).all():
        return "not finite"
    if not observed.any():
        return "is zero"
    for diagnosis, wrong in suspects.items():
        if bounds.relative_error(observed, wrong) <= bound:
            return diagnosis
    if expected.size > 1 and expected.any():
        factor = np.vdot(expected, observed) / np.vdot(expected, expected)
        if bounds.relative_error(observed, factor * expected) <= bound / bounds.MARGIN:
            return f"scaled by {factor:.6g}"
    return "differs from the reference"


def run_case(case: Case) -> list[Record]:
    """The job of every case that `plan` makes."""
    subject = load_subject(case.subject)
    if case.check == NOT_OFFERED:
        return [
            case.record(Verdict.UNSUPPORTED, subject=subject.name, message="the subject does not offer it")
        ]
    context = CheckContext(case, all_checks()[case.construction, case.check])
    missing = [option for option in context.check.options if not context.offers(option)]
    missing += sorted(subject.lacks.intersection(context.check.features))
    if missing:
        return [context.record(Verdict.UNSUPPORTED, message=f"not offered: {', '.join(missing)}")]
    records: list[Record] = []
    with context.arrays.scope(case.seed):
        try:
            records.extend(context.check.body(context))
        except NoRootFound as error:
            records.append(context.record(Verdict.INCONCLUSIVE, message=str(error)))
        except Exception as error:
            verdict = Verdict.REFUSED if context.check.optional else Verdict.FAIL
            records.append(context.record(verdict, expected="an answer", message=describe(error)))
    undecided = (Verdict.REFUSED, Verdict.INCONCLUSIVE)
    return [
        replace(record, verdict=Verdict.FAIL, message=f"{record.verdict}: {record.message}")
        if subject.strict and record.verdict in undecided
        else record
        for record in records
    ]
