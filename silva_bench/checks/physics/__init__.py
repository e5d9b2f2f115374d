"""Checks of `physics_loss`."""
