"""Running planned cases in worker processes, and keeping their records."""

from silva_bench.running.executor import run_cases
from silva_bench.running.store import Run, read_run

__all__ = ["Run", "read_run", "run_cases"]
