"""Verify and benchmark implicit layers in PyTorch and JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from silva_bench.errors import ConvergenceError, ConvergenceWarning, InputError

if TYPE_CHECKING:
    from silva_bench.measuring.models import workload
    from silva_bench.measuring.suites import asv_suite, benchmark_tests
    from silva_bench.pytest_plugin import verify_tests
    from silva_bench.reporting import load_results
    from silva_bench.subjects import Mode, subject
    from silva_bench.usercode import check_gradient, check_transition
    from silva_problems import FixedPointProblem, OdeProblem

__version__ = "0.2.0"
__all__ = [
    "ConvergenceError",
    "ConvergenceWarning",
    "FixedPointProblem",
    "InputError",
    "Mode",
    "OdeProblem",
    "__version__",
    "asv_suite",
    "benchmark_tests",
    "check_gradient",
    "check_transition",
    "load_results",
    "subject",
    "verify_tests",
    "workload",
]

# Imported on first use, so that the command line and the pytest plug-in start without NumPy or pandas.
_HOMES = {
    "FixedPointProblem": "silva_problems",
    "Mode": "silva_bench.subjects",
    "OdeProblem": "silva_problems",
    "asv_suite": "silva_bench.measuring.suites",
    "benchmark_tests": "silva_bench.measuring.suites",
    "check_gradient": "silva_bench.usercode",
    "check_transition": "silva_bench.usercode",
    "load_results": "silva_bench.reporting",
    "subject": "silva_bench.subjects",
    "verify_tests": "silva_bench.pytest_plugin",
    "workload": "silva_bench.measuring.models",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'silva_bench' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
