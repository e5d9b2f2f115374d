"""Checks of `fixed_point`."""
