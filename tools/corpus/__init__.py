"""Seeded uses of the layers that are not the gate. They show whether a mutant changes a result.

They need no reference: a mutant's results are compared with those of the unchanged code.
"""
