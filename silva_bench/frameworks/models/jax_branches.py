"""Trace a function that branches on its values in Python, along the branches that it really takes."""

import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp

from silva_bench.frameworks.models.jax_programs import Traced, trace

_MOST_DECISIONS = 1000
"""A loop is traced pass by pass, and a longer one takes more time to compile than to run eagerly."""


def trace_branches_taken(function: Callable[..., Any], *examples: Any) -> Traced | None:
    """The program holds only near `examples`. None if `function` reads values, and not just their truth."""
    decisions: dict[Any, deque[bool]] = defaultdict(deque)

    def record(place: Any, decide: Callable[[], bool]) -> bool:
        decisions[place].append(decision := decide())
        return decision

    def replay(place: Any, decide: Callable[[], bool]) -> bool:
        return decisions[place].popleft() if decisions[place] else decide()

    _with_decisions(record, lambda: function(*examples))
    if sum(map(len, decisions.values())) > _MOST_DECISIONS:
        return None
    return _with_decisions(replay, lambda: trace(function, *examples))


def _with_decisions(handle: Callable[[Any, Callable[[], bool]], bool], run: Callable[[], Any]) -> Any:
    """`run()`, with each truth test of an array in this thread given to `handle`. JAX has no hook for it."""
    thread = threading.get_ident()

    def patched(kind: Any) -> Any:
        original = kind.__bool__

        def truth(array: Any) -> bool:
            if threading.get_ident() != thread:
                return original(array)
            caller = sys._getframe(1)
            return handle((caller.f_code, caller.f_lasti), lambda: original(array))

        return mock.patch.object(kind, "__bool__", truth)

    with patched(jax.core.Tracer), patched(type(jnp.zeros(()))):
        return run()
