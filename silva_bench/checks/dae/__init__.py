"""Checks of implicit Runge-Kutta steps and rollouts. Each is held to the tableau that its mode names."""
