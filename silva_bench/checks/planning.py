"""From a selection to the cases that verify it."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any

from silva_bench.checks.catalogue import Check, all_checks
from silva_bench.checks.problems import forms_of, list_problems
from silva_bench.errors import InputError, require_choice
from silva_bench.records import DTYPES, Case
from silva_bench.subjects import CONSTRUCTIONS, Subject, load_subject
from silva_bench.subjects.loading import names_a_file
from silva_bench.subjects.modes import TUNED, Mode
from silva_bench.subjects.signatures import CONVENTIONS

JOB = "silva_bench.checks:run_case"
OWN_EQUATIONS = "probes"
NOT_OFFERED = "offered"


def plan(
    subjects: Sequence[str],
    *,
    problems: Sequence[str] = (),
    constructions: Sequence[str] = (),
    checks: Sequence[str] = (),
    modes: Sequence[str] = (),
    dtypes: Sequence[str] = (),
    seed: int = 0,
    device: str = "cpu",
    thorough: bool = False,
) -> list[Case]:
    """The cases that match every filter given. Filtering on all of a case's fields gives that one case.

    A construction that a subject does not offer is one `unsupported` case.
    """
    loaded = {spec: load_subject(spec) for spec in subjects}
    catalogue = list(all_checks().values())
    _require_known(loaded.values(), catalogue, problems, constructions, checks, modes, dtypes)
    selected = [
        entry
        for entry in catalogue
        if _keep([entry.construction], constructions)
        and _keep([entry.name], checks)
        and (thorough or entry.thorough != "only")
    ]
    cases, absent = [], []
    for spec, subject in loaded.items():
        shared: dict[str, Any] = {
            "job": JOB,
            "subject": spec,
            "backend": subject.backend,
            "device": device,
            "seed": seed,
        }
        planned = {
            function: _modes_to_verify(subject, function, modes, thorough) for function in subject.functions
        }
        constructions_offered = {
            CONVENTIONS[function].construction for function in planned if planned[function]
        }
        for entry in selected:
            if entry.function not in subject.functions or subject.backend not in entry.backends:
                continue
            if not entry.subjects(subject) or (entry.costly and subject.compiles and not thorough):
                continue
            if entry.shared and subject.name == "jax" and not (thorough or checks or problems):
                continue
            offered = [name for name, mode in planned[entry.function].items() if entry.modes(mode)]
            axes = _problems_of(entry, problems), offered, _keep(entry.dtypes, dtypes)
            reduced = not thorough and (subject.compiles or entry.slow)
            cases += [
                Case(
                    construction=entry.construction,
                    problem=problem,
                    check=entry.name,
                    mode=mode,
                    dtype=dtype,
                    settings={"thorough": True} if thorough and entry.thorough == "longer" else {},
                    group=f"{spec}/{entry.construction}/{mode}/{dtype}",
                    **shared,
                )
                for problem, mode, dtype in _combinations(entry.cross if reduced else "all", *axes)
            ]
        absent += [
            Case(construction=construction, problem=OWN_EQUATIONS, check=NOT_OFFERED, group=spec, **shared)
            for construction in _keep(CONSTRUCTIONS, constructions)
            if construction not in constructions_offered and not (problems or checks or modes)
        ]
    if not cases:
        raise InputError("no check matches this selection; `silva-bench list` shows what there is")
    return cases + absent


def _keep(names: Iterable[str], wanted: Sequence[str]) -> list[str]:
    return [name for name in names if not wanted or name in wanted]


def _modes_to_verify(
    subject: Subject, function: str, wanted: Sequence[str], thorough: bool
) -> dict[str, Mode]:
    return {
        name: mode
        for name, mode in subject.modes_of(function).items()
        if (name in wanted if wanted else thorough or TUNED not in mode.traits)
    }


def _problems_of(entry: Check, wanted: Sequence[str]) -> list[str]:
    if entry.problems or entry.form is None:
        return _keep(entry.problems or [OWN_EQUATIONS], wanted)
    specs = dict.fromkeys(wanted or [problem.name for problem in list_problems() if problem.in_gate])
    return [spec for spec in specs if any(isinstance(problem, entry.form) for problem in forms_of(spec))]


def _combinations(
    cross: str, problems: list[str], modes: list[str], dtypes: list[str]
) -> Iterator[tuple[str, ...]]:
    if cross == "all" or not (problems and modes and dtypes):
        yield from product(problems, modes, dtypes)
    elif cross == "cover":
        for index in range(max(len(problems), len(modes))):
            yield problems[index % len(problems)], modes[index % len(modes)], dtypes[0]
        yield from product(problems[:1], modes[:1], dtypes[1:])
    else:
        yield from product(problems, modes[:1], dtypes)
        yield from product(problems, modes[1:] if cross == "modes" else [], dtypes[:1])


def _require_known(
    subjects: Iterable[Subject],
    catalogue: list[Check],
    problems: Sequence[str],
    constructions: Sequence[str],
    checks: Sequence[str],
    modes: Sequence[str],
    dtypes: Sequence[str],
) -> None:
    labels = [label for entry in catalogue for label in _problems_of(entry, ())]
    labels += [problem.name for problem in list_problems()]
    for kind, given, known in (
        ("problem", [spec for spec in problems if not names_a_file(spec)], labels),
        ("construction", constructions, CONSTRUCTIONS),
        ("check", checks, [entry.name for entry in catalogue]),
        (
            "mode",
            modes,
            [mode for each in subjects for name in each.functions for mode in each.modes_of(name)],
        ),
        ("dtype", dtypes, DTYPES),
    ):
        for name in given:
            require_choice(kind, name, dict.fromkeys(known))
    for spec in problems:
        forms_of(spec)
