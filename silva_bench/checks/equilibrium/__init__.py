"""Checks of `fixed_point`."""

from silva_bench.checks.equilibrium import gradients, options, policies, properties, resources, status, values

__all__ = ["gradients", "options", "policies", "properties", "resources", "status", "values"]
