"""An identity that tells the host each time it runs, and that every JAX transformation passes through.

A plain callback would be hoisted out of loops or run once for each mapped row, and `custom_vmap` cannot be
transposed, as lineax does to a matrix-free operator.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

_NOTED = Primitive("noted")


def noted(note: Callable[[], None], result: Any) -> Any:
    """`result`, calling `note` whenever it is computed. Its tangents and cotangents are not noted."""
    return _NOTED.bind(result, note=note)


def _run(result: Any, *, note: Callable[[], None]) -> Any:
    note()
    return result


def _through_the_host(result: Any, *, note: Callable[[], None]) -> Any:
    return jax.pure_callback(lambda value: _run(value, note=note), result, result)


_NOTED.def_impl(_run)
_NOTED.def_abstract_eval(lambda result, note: result)
ad.defjvp(_NOTED, lambda tangent, result, note: tangent)
ad.primitive_transposes[_NOTED] = lambda cotangent, result, note: [cotangent]
batching.defvectorized(_NOTED)
mlir.register_lowering(_NOTED, mlir.lower_fun(_through_the_host, multiple_results=False), cacheable=False)
