"""Checks that users call on their own losses and transitions."""

from silva_bench.usercode.gradient import check_gradient
from silva_bench.usercode.result import CheckResult
from silva_bench.usercode.transition import check_transition

__all__ = ["CheckResult", "check_gradient", "check_transition"]
