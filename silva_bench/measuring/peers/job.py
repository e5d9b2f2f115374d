"""One cell of the peers table: tune each peer, then time the best of each beside the subject."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from silva_bench.errors import InputError, require_choice
from silva_bench.frameworks import arrays_for
from silva_bench.frameworks.meters import Timing, time_interleaved, time_steady, yardstick
from silva_bench.measuring.experiment import SubjectExperiment
from silva_bench.measuring.peers.cells import CELLS, STANDARD, usual_dtype
from silva_bench.measuring.peers.search import GOALS, Attempt, Search
from silva_bench.measuring.planning import Sweep
from silva_bench.measuring.studies import series_for, workload_at
from silva_bench.measuring.sweep import QUANTITY
from silva_bench.measuring.workloads.base import Workload
from silva_bench.records import BACKENDS, Case, Record, Verdict
from silva_bench.subjects import Subject, install_hint, is_installed, load_subject
from silva_bench.subjects.loading import names_a_file

# The likelier winner comes first, so that the other one's hopeless settings are stopped sooner.
LIBRARIES = {
    ("torch", "physics"): ("silva-networks",),
    ("torch", "equilibrium"): ("silva-networks", "torchdeq"),
    ("torch", "dae"): ("torchdae", "silva-networks"),
    ("torch", "ode"): ("torchdiffeq", "torchode", "xitorch"),
    ("jax", "ode"): ("diffrax",),
    ("jax", "physics"): ("optimistix",),
    ("jax", "equilibrium"): ("jaxopt", "optimistix"),
    ("jax", "dae"): ("optimistix",),
}
RACE_SECONDS = 1.5
# A library further than this factor behind the best one in the search is left out of the final timing.
CONTENDING = 1.5
# A peer's call longer than this is timed once more, not three times.
SLOW_CALL = 1.5
# From this width on, evaluating the transition outweighs dispatch, so the floor means something.
WIDE = 256
# Beyond its solves, a gradient evaluates the transition once at the root and pulls back through it once.
GRADIENT_EVALUATIONS = 2


def plan_peers(
    subjects: Mapping[str, Subject], sweep: Sweep, table: Sequence[Workload] = STANDARD
) -> list[Case]:
    """The sweep's problems are the table's cells or `FILE.py:NAME`; only the latter take its widths."""
    raced = dict.fromkeys(construction for _, construction in LIBRARIES)
    for construction in sweep.constructions:
        require_choice("construction with peers", construction, raced)
    labels = sweep.problems or [cell.label for cell in table]
    cases = [
        Case(
            job=f"{__name__}:race",
            subject=spec,
            backend=subject.backend,
            construction=cell.construction,
            problem=label,
            check="peers",
            dtype=dtype,
            device=sweep.device,
            seed=cell.seed,
            settings={} if label in CELLS else {"width": cell.width, "batch": cell.batch},
            timed=True,
        )
        for label in labels
        for cell in _cells(label, sweep.widths)
        for spec, subject in subjects.items()
        for dtype in sweep.dtypes or [usual_dtype(cell)]
        if cell.construction in (sweep.constructions or raced)
        and any(m.exact for m in cell.modes(subject).values())
    ]
    for library in {name for case in cases for name in LIBRARIES[case.backend, case.construction]}:
        if not is_installed(library):
            raise InputError(f"the peers table needs {library} ({install_hint(library)})")
    return cases


def _cells(label: str, widths: Sequence[int]) -> list[Workload]:
    if not names_a_file(label):
        require_choice("cell", label, CELLS)
        if widths:
            raise InputError("the cells of --peers have fixed sizes; --width is for a problem of your own")
        return [CELLS[label]]
    sized = [series.at_widths(widths) for series in series_for(label)]
    return [replace(series.workload, width=int(width)) for series in sized for width in series.values]


def race(case: Case) -> Iterator[Record]:
    cell = CELLS.get(case.problem) or workload_at(
        case.construction, case.problem, seed=case.seed, **case.settings
    )
    subject, arrays = load_subject(case.subject), arrays_for(case.backend, case.dtype, case.device)
    with arrays.scope(case.seed):
        arrays.start_cold()
        # The subject goes first, so that whatever its first call leaves in a cache helps the peers.
        own = Search(cell, case.dtype, case.device)
        entrant = (
            own.in_mode(subject, next(iter(cell.modes(subject))))
            if subject.name in BACKENDS
            else own.best_of(subject)
        )
        if not entrant.prepare:
            yield case.record(Verdict.FAIL, quantity=QUANTITY, message=f"no mode finished: {entrant.outcome}")
            return
        peers = Search(cell, case.dtype, case.device)
        for library in map(load_subject, LIBRARIES[case.backend, cell.construction]):
            if library is not subject and cell.modes(library):
                peers.best_of(library)
        timing, details = _final(entrant, _finalists(peers.attempts))
        if cell.width >= WIDE and hasattr(cell, "transition") and entrant.experiment.offers("monitor"):
            details |= _floor(entrant.experiment, timing.median)
        yield case.record(
            Verdict.PASS if entrant.accurate else Verdict.FAIL,
            quantity=QUANTITY,
            error=entrant.error,
            bound=GOALS[case.dtype].accuracy,
            message="" if entrant.accurate else "the gradient that was timed differs from the reference",
            width=cell.width,
            seconds=timing.median,
            first_call_seconds=entrant.first_call_seconds,
            peak_bytes=arrays.peak_bytes(entrant.prepare()),
            details=details | {"batch": cell.batch, "tried": [*map(_describe, peers.attempts)]},
        )


def _final(entrant: Attempt, finalists: list[Attempt]) -> tuple[Timing, dict[str, Any]]:
    rivals: list[Any] = [each.prepare for each in (entrant, *finalists)]
    rounds = 1 if any(each.seconds > SLOW_CALL for each in finalists) else 3
    own, *theirs, machine = time_interleaved([*rivals, yardstick], RACE_SECONDS, rounds)
    if len(own.samples) < 3:
        own = Timing(own.samples + time_steady(rivals[0], 0, 2).samples)
    details = {
        "setting": entrant.setting,
        "tol": entrant.tol,
        "spread_seconds": own.spread,
        "samples": own.samples,
        "yardstick_seconds": machine.fastest,
    }
    if not finalists:
        return own, details
    best, prepare, timing = min(
        zip(finalists, rivals[1:], theirs, strict=True), key=lambda each: each[2].median
    )
    peer = _describe(best) | {
        "seconds": timing.median,
        "spread_seconds": timing.spread,
        "peak_bytes": best.experiment.arrays.peak_bytes(prepare()),
    }
    return own, details | {"peer": peer, "speedup": timing.median / own.median}


def _finalists(attempts: list[Attempt]) -> list[Attempt]:
    """Each contending library's best. Only when no setting is accurate do inaccurate ones stand in."""
    finished = [each for each in attempts if each.prepare]
    eligible = sorted([each for each in finished if each.accurate] or finished, key=lambda each: each.seconds)
    bests = {each.library: each for each in reversed(eligible)}
    return [each for each in bests.values() if each.seconds <= CONTENDING * eligible[0].seconds]


def _describe(attempt: Attempt) -> dict[str, Any]:
    measured = ("seconds", "first_call_seconds", "error", "accurate") if attempt.prepare else ("outcome",)
    return {name: getattr(attempt, name) for name in ("library", "setting", "tol", *measured)}


def _floor(experiment: SubjectExperiment, seconds: float) -> dict[str, Any]:
    """The time over that of the evaluations that the solves report, each at the cost of a bare transition."""
    cell: Any = experiment.workload
    arrays, evaluations = experiment.arrays, sum(experiment.evaluations().values()) + GRADIENT_EVALUATIONS
    evaluate = arrays.value(partial(cell.transition, arrays.xp), *arrays.native(cell.data))
    evaluate()
    each = time_steady(lambda: evaluate, 0.2).median
    return {
        "evaluations": evaluations,
        "evaluation_seconds": each,
        "floor_multiple": seconds / (evaluations * each),
    }
