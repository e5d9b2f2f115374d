"""Trace and compile what the checks run on JAX. Compiling, not running, is most of their time."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxprs_in_params

from silva_bench.running.xla import quick_compilation

_QUICK_ENTRIES = 2**16
"""Unoptimised code is several times slower, which on larger arrays outweighs its shorter compilation."""


class Traced(NamedTuple):
    jaxpr: ClosedJaxpr
    structure: Any

    def arrays(self) -> Iterator[Any]:
        """The shape and dtype of everything that it computes."""
        return (
            var.aval
            for eqn in equations(self.jaxpr.jaxpr)
            for var in eqn.outvars
            if hasattr(var.aval, "shape")
        )

    def compile(self) -> Callable[..., Any]:
        small = all(math.prod(aval.shape) <= _QUICK_ENTRIES for aval in self.arrays())
        options = quick_compilation() | {"xla_cpu_multi_thread_eigen": True} if small else None
        # Captured arrays are passed in: as constants, a data set would be copied into the program and folded.
        program = jax.jit(partial(jax.core.eval_jaxpr, self.jaxpr.jaxpr), compiler_options=options)
        captured = jax.device_put(self.jaxpr.consts)
        return lambda *given: jax.tree.unflatten(self.structure, program(captured, *jax.tree.leaves(given)))


def trace(function: Callable[..., Any], *examples: Any) -> Traced | None:
    """None if `function` needs its values, to branch on them or to store them."""
    try:
        jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
        return None
    return Traced(jaxpr, jax.tree.structure(shapes))


def compiled(function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
    """`function` as one program, or as it is if it cannot be traced."""
    traced = trace(function, *examples)
    return traced.compile() if traced else function


def equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Those in calls, loops and branches too."""
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in jaxprs_in_params(eqn.params):
            yield from equations(inner)
