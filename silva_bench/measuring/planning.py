"""From a selection to the cases of a sweep."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from silva_bench.errors import require_choice
from silva_bench.measuring.experiment import TOLERANCE, modes_for
from silva_bench.measuring.studies import AXES, FULL, QUICK, USUAL, Series
from silva_bench.records import Case
from silva_bench.subjects import CONSTRUCTIONS, Subject, load_subject

JOB = "silva_bench.measuring.sweep:measure"


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """Empty filters keep everything. `modes` and `widths` replace those of each series."""

    quick: bool = False
    studies: Sequence[str] = ()
    constructions: Sequence[str] = ()
    problems: Sequence[str] = ()
    modes: Sequence[str] = ()
    widths: Sequence[int] = ()
    dtypes: Sequence[str] = ()
    seeds: Sequence[int] = (0,)
    device: str = "cpu"
    time_cap: float
    memory_cap: int


def plan(specs: Sequence[str], sweep: Sweep) -> list[Case]:
    subjects = {spec: load_subject(spec) for spec in specs}
    every_mode = [
        mode for s in subjects.values() for series in FULL for mode in modes_for(s, series.workload)
    ]
    for kind, given, known in (
        ("study", sweep.studies, list(AXES)),
        ("construction", sweep.constructions, list(CONSTRUCTIONS)),
        ("problem", sweep.problems, [series.workload.name for series in FULL]),
        ("mode", sweep.modes, every_mode),
    ):
        for name in given:
            require_choice(kind, name, dict.fromkeys(known))
    selected = [series for series in (QUICK if sweep.quick else FULL) if _is_selected(series, sweep)]
    cases = (
        case
        for spec, subject in subjects.items()
        for s in selected
        for case in _cases(spec, subject, s, sweep)
    )
    return list({case.id: case for case in cases}.values())


def _is_selected(series: Series, sweep: Sweep) -> bool:
    filters = (
        (series.study, sweep.studies),
        (series.workload.construction, sweep.constructions),
        (series.workload.name, sweep.problems),
    )
    return all(not wanted or name in wanted for name, wanted in filters)


def _cases(spec: str, subject: Subject, series: Series, sweep: Sweep) -> Iterator[Case]:
    workload, axis = series.workload, AXES[series.study]
    values = sweep.widths if sweep.widths and axis == "width" else series.values
    widths = sweep.widths if sweep.widths and axis != "width" else [workload.width]
    axes = _modes(subject, series, sweep), sweep.dtypes or ["float64"], sweep.seeds, widths, values
    for mode, dtype, seed, width, value in product(*axes):
        # float32 cannot meet the tighter tolerances.
        if axis == "tol" and dtype == "float32" and value < TOLERANCE[dtype]:
            continue
        yield Case(
            job=JOB,
            subject=spec,
            backend=subject.backend,
            construction=workload.construction,
            problem=workload.name,
            check=series.study,
            mode=mode,
            dtype=dtype,
            device=sweep.device,
            seed=seed,
            settings={"width": width, "batch": workload.batch, axis: value},
            timed=True,
            time_cap=sweep.time_cap,
            memory_cap=sweep.memory_cap,
        )


def _modes(subject: Subject, series: Series, sweep: Sweep) -> list[str]:
    offered = list(modes_for(subject, series.workload))
    if sweep.modes or not offered:
        return [mode for mode in offered if mode in sweep.modes]
    wanted = [offered[0] if mode == USUAL else mode for mode in series.modes]
    return [mode for mode in offered if mode in wanted] or offered[:1]
