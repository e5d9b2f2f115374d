"""Checks of the factor: one residual, solved and linearised in either direction."""
