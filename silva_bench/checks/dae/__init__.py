"""Checks of implicit Runge-Kutta steps and rollouts. Each is held to the tableau that its mode names."""

from silva_bench.checks.dae import options, probes, properties, published, rollouts, status, studies

__all__ = ["options", "probes", "properties", "published", "rollouts", "status", "studies"]
