"""Measurements of the gate itself, for those who change it. They are not part of the package."""
