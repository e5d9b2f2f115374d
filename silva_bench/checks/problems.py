"""Registered problems together with a user's own, given by entry point or as `FILE.py:NAME`."""

from functools import cache
from importlib.metadata import entry_points

from silva_bench.errors import InputError, require_choice
from silva_bench.subjects.loading import load_object, names_a_file
from silva_problems import Problem, all_problems
from silva_problems.registry import Form

ENTRY_POINTS = "silva_bench.problems"


def _require_problem(spec: str, found: object) -> Problem:
    if not isinstance(found, Problem):
        raise InputError(f"{spec} is of type {type(found).__name__}, not a problem from silva_problems")
    return found


@cache
def _from_entry_points() -> list[Problem]:
    return [_require_problem(entry.value, entry.load()) for entry in entry_points(group=ENTRY_POINTS)]


def list_problems() -> list[Problem]:
    """Every form of every problem that has a name of its own."""
    return [*all_problems(), *_from_entry_points()]


def forms_of(spec: str) -> list[Problem]:
    if names_a_file(spec):
        return [_require_problem(spec, load_object(spec))]
    return [problem for problem in list_problems() if problem.name == spec]


def load_problem(spec: str, form: type[Form]) -> Form:
    """The problem of this form with this name, or at `FILE.py:NAME`."""
    if not names_a_file(spec):
        require_choice("problem", spec, [each.name for each in list_problems() if isinstance(each, form)])
    for problem in forms_of(spec):
        if isinstance(problem, form):
            return problem
    raise InputError(f"{spec} is not a {form.__name__}")
