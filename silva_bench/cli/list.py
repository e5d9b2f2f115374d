"""`silva-bench list`: the names that other commands take."""

from collections.abc import Callable, Iterator
from typing import Annotated

from typer import Argument

from silva_bench.errors import require_choice
from silva_bench.records import BACKENDS
from silva_bench.subjects import PEERS, install_hint, is_installed, subject_names

Rows = Iterator[tuple[str, str, str]]


def _subjects() -> Rows:
    for name in subject_names():
        if name in BACKENDS or name in PEERS:
            kind = f"library on {PEERS[name]}" if name in PEERS else "our backend"
            yield name, kind, "installed" if is_installed(name) else f"absent: {install_hint(name)}"
        else:
            yield name, "entry point", "installed"


def _problems() -> Rows:
    from silva_bench.checks import list_problems

    problems = list_problems()
    for name in dict.fromkeys(problem.name for problem in problems):
        forms = [problem for problem in problems if problem.name == name]
        constructions = dict.fromkeys(each for form in forms for each in form.constructions)
        yield name, ", ".join(constructions), forms[0].summary


def _checks() -> Rows:
    from silva_bench.checks import all_checks

    for (construction, name), check in all_checks().items():
        yield name, construction, check.summary


_SECTIONS: dict[str, Callable[[], Rows]] = {"subjects": _subjects, "problems": _problems, "checks": _checks}


def command(
    section: Annotated[str | None, Argument(help="subjects, problems or checks. Default: all three.")] = None,
) -> None:
    """Show the subjects, problems and checks."""
    if section:
        require_choice("section", section, _SECTIONS)
    print("\n\n".join(_section(name) for name in ([section] if section else _SECTIONS)))


def _section(name: str) -> str:
    """One line a name, so that the output can be searched with grep."""
    rows = [*_SECTIONS[name]()]
    first, second = (max((len(row[column]) for row in rows), default=0) for column in (0, 1))
    return "\n".join([name.capitalize(), *(f"  {a:<{first}}  {b:<{second}}  {c}" for a, b, c in rows)])
