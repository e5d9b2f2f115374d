"""The only framework-specific numerics. Each backend is a module that satisfies `Backend`."""

import importlib

from array_api_compat import is_torch_array

from silva_bench.backends.base import AdjointSolve, Array, Backend, Map

__all__ = ["AdjointSolve", "Array", "Backend", "Map", "backend_of"]


def backend_of(array: Array) -> Backend:
    return importlib.import_module(f"{__name__}.{'torch' if is_torch_array(array) else 'jax'}_ops")
