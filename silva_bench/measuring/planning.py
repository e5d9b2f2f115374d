"""From a selection to the cases of a sweep."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from silva_bench.errors import InputError, require_choice
from silva_bench.measuring.experiment import TOLERANCE
from silva_bench.measuring.models import Model
from silva_bench.measuring.studies import AXES, FULL, MODEL, QUICK, USUAL, Series, series_for
from silva_bench.records import Case
from silva_bench.subjects import CONSTRUCTIONS, Subject

JOBS = "silva_bench.measuring.sweep"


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
    time_cap: float | None = None
    memory_cap: int | None = None

    def case(self, **fields: object) -> Case:
        caps = {"time_cap": self.time_cap, "memory_cap": self.memory_cap}
        return Case(device=self.device, timed=True, **caps | fields)  # type: ignore[arg-type]


def plan(subjects: Mapping[str, Subject], sweep: Sweep) -> list[Case]:
    """`subjects` are keyed by what a worker loads them by."""
    named = [series for spec in sweep.problems for series in series_for(spec, sweep.quick)]
    offered = named or (QUICK if sweep.quick else FULL)
    modes = [
        mode
        for each in subjects.values()
        for series in (*FULL, *named)
        for mode in series.workload.modes(each)
    ]
    for kind, given, known in (
        ("study", sweep.studies, list(AXES)),
        ("construction", sweep.constructions, list(CONSTRUCTIONS)),
        ("mode", sweep.modes, modes),
    ):
        for name in given:
            require_choice(kind, name, dict.fromkeys(known))
    selected = [series.at_widths(sweep.widths) for series in offered if _is_selected(series, sweep)]
    cases = [
        case
        for spec, subject in subjects.items()
        for s in selected
        for case in _cases(spec, subject, s, sweep)
    ]
    for spec in sweep.problems:
        if not any(case.problem == spec for case in cases):
            raise InputError(f"nothing in this selection can run the problem {spec}")
    return list({case.id: case for case in cases}.values())


def plan_models(models: Mapping[str, Model], sweep: Sweep) -> list[Case]:
    """A model's dtype is its own, so its cases name none."""
    return [
        sweep.case(
            job=f"{JOBS}:measure_model",
            subject=spec,
            backend=model.backend,
            construction=MODEL,
            problem="workload",
            check="width",
            dtype="",
            seed=seed,
            settings={"width": width},
        )
        for spec, model in models.items()
        for seed, width in product(sweep.seeds, sweep.widths or model.widths)
    ]


def _is_selected(series: Series, sweep: Sweep) -> bool:
    filters = (series.study, sweep.studies), (series.workload.construction, sweep.constructions)
    return all(not wanted or name in wanted for name, wanted in filters)


def _cases(spec: str, subject: Subject, series: Series, sweep: Sweep) -> Iterator[Case]:
    workload, axis = series.workload, AXES[series.study]
    widths = sweep.widths if sweep.widths and axis != "width" else [workload.width]
    axes = _modes(subject, series, sweep), sweep.dtypes or ["float64"], sweep.seeds, widths, series.values
    for mode, dtype, seed, width, value in product(*axes):
        # float32 cannot meet the tighter tolerances.
        if axis == "tol" and dtype == "float32" and value < TOLERANCE[dtype]:
            continue
        yield sweep.case(
            job=f"{JOBS}:measure",
            subject=spec,
            backend=subject.backend,
            construction=workload.construction,
            problem=series.problem,
            check=series.study,
            mode=mode,
            dtype=dtype,
            seed=seed,
            settings={"width": width, "batch": workload.batch, axis: value},
        )


def _modes(subject: Subject, series: Series, sweep: Sweep) -> list[str]:
    offered = list(series.workload.modes(subject))
    if sweep.modes or not offered:
        return [mode for mode in offered if mode in sweep.modes]
    wanted = [offered[0] if mode == USUAL else mode for mode in series.modes]
    return [mode for mode in offered if mode in wanted] or offered[:1]
