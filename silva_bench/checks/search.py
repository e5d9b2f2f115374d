"""Property search with hypothesis: seeded, shrunk, and the same on every rerun."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any

from silva_bench.checks.context import CheckContext
from silva_bench.checks.failures import SubjectError
from silva_bench.checks.summaries import worst
from silva_bench.records import Record, Verdict

QUICK_EXAMPLES = 15
THOROUGH_EXAMPLES = 100


class _Falsified(Exception):
    def __init__(self, record: Record) -> None:
        self.record = record


@contextmanager
def _no_files_left() -> Iterator[None]:
    """Hypothesis would keep its caches in the user's working directory."""
    from hypothesis.configuration import set_hypothesis_home_dir

    with TemporaryDirectory() as folder:
        set_hypothesis_home_dir(folder)
        try:
            yield
        finally:
            set_hypothesis_home_dir(None)


def search(
    context: CheckContext, choices: Mapping[str, Sequence[Any]], judge: Callable[..., Iterable[Record]]
) -> Record:
    """Call `judge` on examples drawn from `choices`, each of which shrinks towards its first entry.

    Returns the smallest failing example's record, or else the one that came closest to its bound.
    """
    import hypothesis
    from hypothesis import strategies

    seen: list[Record] = []

    @hypothesis.seed(context.case.seed)
    @hypothesis.settings(
        max_examples=THOROUGH_EXAMPLES if context.thorough else QUICK_EXAMPLES,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(strategies.tuples(*map(strategies.sampled_from, choices.values())))
    def holds(drawn: tuple[Any, ...]) -> None:
        example = dict(zip(choices, drawn, strict=True))
        try:
            record = worst(judge(**example))
        except SubjectError as error:
            record = context.no_answer(error, "solve")
        seen.append(replace(record, details=record.details | {"example": example}))
        if record.verdict == Verdict.FAIL:
            raise _Falsified(seen[-1])

    try:
        with _no_files_left():
            holds()
    except _Falsified as falsified:
        found = falsified.record
    except hypothesis.errors.Flaky:
        found = worst(seen)
        found = replace(found, message=f"{found.message}, but not every time")
    else:
        found = worst(seen)
    if found.verdict != Verdict.PASS:
        example = ", ".join(f"{name}={value}" for name, value in found.details["example"].items())
        found = replace(found, message=f"{found.message}; smallest example: {example}")
    return replace(found, quantity="worst example", details=found.details | {"examples": len(seen)})
