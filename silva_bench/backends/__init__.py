"""The only framework-specific numerics. Each backend is a module that satisfies `Backend`."""

from silva_bench.backends.base import AdjointSolve, Array, Backend, Map

__all__ = ["AdjointSolve", "Array", "Backend", "Map"]
