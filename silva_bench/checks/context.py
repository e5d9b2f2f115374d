"""One check of one subject: calling it, judging its answers, and the verdicts."""

import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from silva_bench.checks import bounds
from silva_bench.checks.catalogue import Check
from silva_bench.checks.failures import CRASHES, SubjectError, describe, is_one_of
from silva_bench.checks.problems import load_problem
from silva_bench.checks.summaries import diagnose, show, show_pair
from silva_bench.frameworks import Tree, arrays_for, tree_map
from silva_bench.records import Case, Record, Verdict
from silva_bench.subjects import Subject, is_installed, load_subject

# A gradient block this much smaller than the largest is mostly cancellation, so it is measured against that.
SMALL_BLOCK = 0.1
Judgement = Callable[[], Record]
UNDECIDED = "the problem is too ill-conditioned to decide in this dtype; use float64, or scale its equations"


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
        # torch may lack the device that JAX has, and the CPU's answer is as good.
        case = replace(self.case, subject="torch", backend="torch", mode=mode, device="cpu")
        twin = CheckContext(case, self.check)
        with twin.arrays.scope(self.case.seed):
            try:
                yield twin
            except SubjectError as error:
                raise RuntimeError(f"our torch backend gave no answer to compare with: {error}") from error

    def run(self, program: Callable[..., Tree], *inputs: Tree, **static: Any) -> Tree:
        """`program(arrays, function, *inputs, **static)`, NumPy to NumPy, the mode's keywords bound.

        A module-level program is compiled once per worker for each mode, dtype, shape and `static`.
        This is the only place where the subject runs, and whatever it raises becomes a `SubjectError`.
        """
        case = self.case
        identity = case.subject, self.check.function, case.mode, case.dtype, case.device
        compiled = _compiled(*identity, program, tuple(sorted(static.items())))
        native = self.arrays.native(inputs)
        try:
            # JAX may raise only when the values are read.
            return self.arrays.numpy(compiled(*native))
        except Exception as error:
            raise SubjectError(describe(error)) from error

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
        fields = show_pair(observed, expected) | {"bound": bound} | fields
        if observed.shape != expected.shape:
            return self.holds(quantity, False, f"shape {observed.shape}, not {expected.shape}", **fields)
        if not (bound < bounds.VACUOUS and np.isfinite(expected).all()):
            return self.record(Verdict.INCONCLUSIVE, quantity, message=UNDECIDED, **fields)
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

    def no_answer(self, error: SubjectError, quantity: str = "", optional: bool = False) -> Record:
        """The subject raised, or flagged failure, where there is an answer."""
        raised = {"raised": type(error.__cause__).__name__} if error.__cause__ else {}
        verdict = Verdict.REFUSED if optional else Verdict.FAIL
        return self.record(
            verdict, quantity, expected="an answer", message=str(error), details=error.details() | raised
        )

    def right_or_loud(self, quantity: str, attempt: Judgement, ordinary: Judgement) -> Record:
        """For a case that may be too hard: `attempt()` judges the answer, and a clear failure also passes.

        A subject that always fails has reported nothing, so it must also pass `ordinary()`, the like of
        `attempt` on a case that is not hard.
        """
        try:
            record, warning = _with_warning(attempt)
        except SubjectError as error:
            return self._misreported(quantity, error) or self.reported(quantity, str(error), ordinary)
        if warning and record.verdict != Verdict.PASS:
            return self.reported(quantity, f"warned: {warning}", ordinary)
        if record.verdict == Verdict.FAIL:
            return replace(record, message=f"no failure was reported; {record.message}")
        return record

    def must_fail(self, quantity: str, attempt: Callable[[], Any], ordinary: Judgement) -> Record:
        """As `right_or_loud`, for a case with no answer: `attempt()` returns what the subject claims."""

        def claim() -> Record:
            return self.holds(
                quantity, False, "there is no answer", expected="a failure", observed=show(attempt())
            )

        return self.right_or_loud(quantity, claim, ordinary)

    def reported(self, quantity: str, report: str, ordinary: Judgement) -> Record:
        """A report of failure, which passes if the subject solves the ordinary case without one."""
        try:
            record, warning = _with_warning(ordinary)
        except SubjectError as error:
            record, warning = self.no_answer(error), ""
        if record.verdict == Verdict.PASS and not warning:
            return self.record(Verdict.PASS, quantity, observed=report)
        message = (
            f"its report counts for nothing, as the ordinary case fails too: {warning or record.message}"
        )
        verdict = Verdict.FAIL if warning else record.verdict
        return self.record(verdict, quantity, observed=report, message=message, details=record.details)

    def _misreported(self, quantity: str, error: SubjectError) -> Record | None:
        cause, declared = error.__cause__, self.subject.errors
        if type(error) is SubjectError and cause is None:
            return self.no_answer(error, quantity)
        if cause is None or is_one_of(cause, declared):
            return None
        if isinstance(cause, NotImplementedError):
            return self.no_answer(error, quantity, optional=True)
        if declared or isinstance(cause, CRASHES):
            return self.holds(quantity, False, f"the failure path crashes: {error}", details=error.details())
        return None


def _with_warning(judge: Judgement) -> tuple[Record, str]:
    """The record, and the first warning about convergence."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        record = judge()
    texts = (f"{warning.category.__name__}: {warning.message}" for warning in caught)
    return record, next((text for text in texts if "converg" in text.lower()), "")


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
