"""Checks of the factor: one residual, solved and linearised in either direction."""

from silva_bench.checks.factor import linearised, solves

__all__ = ["linearised", "solves"]
