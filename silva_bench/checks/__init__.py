"""What is asked of a subject, and the bound on each answer."""

from silva_bench.checks.catalogue import Check, all_checks, check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.job import run_case
from silva_bench.checks.planning import plan
from silva_bench.checks.problems import list_problems, load_problem

__all__ = [
    "Check",
    "CheckContext",
    "all_checks",
    "check",
    "list_problems",
    "load_problem",
    "plan",
    "run_case",
]
