"""Checks of `physics_loss`."""

from silva_bench.checks.physics import manufactured, network

__all__ = ["manufactured", "network"]
