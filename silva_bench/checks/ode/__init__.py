"""Checks of `ode_solve`, against exact solutions and sensitivities. None needs a tableau."""
