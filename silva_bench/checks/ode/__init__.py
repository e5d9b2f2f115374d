"""Checks of `ode_solve` and `dae_solve`, against exact solutions and sensitivities. None needs a tableau."""
