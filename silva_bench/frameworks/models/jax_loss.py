"""Bind a JAX loss over any pytree; leaves that are not floating-point arrays are held fixed."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from silva_bench.errors import InputError
from silva_bench.frameworks.models.base import (
    Blocks,
    BoundLoss,
    IdealModel,
    Terms,
    by_name,
    named_terms,
    require_checkable,
)
from silva_bench.frameworks.models.captured import random_rewinder, reachable
from silva_bench.frameworks.models.jax_branches import trace_branches_taken
from silva_bench.frameworks.models.jax_float64 import Float64Interpreter
from silva_bench.frameworks.models.jax_ideal import JaxIdeal, PromotedGradient
from silva_bench.frameworks.models.jax_programs import Traced, compiled, trace
from silva_bench.solvers import resuming

_in_jit_cache_key = jax.make_user_context(False)


def _trace_resumably(function: Callable[..., Any], *examples: Any) -> Traced | None:
    """So that our own layers can be run on, also inside a `jit` that training has traced already."""
    token = resuming.is_wanted.set(True)
    try:
        with _in_jit_cache_key(True):
            return trace(function, *examples) or trace_branches_taken(function, *examples)
    finally:
        resuming.is_wanted.reset(token)


def _rewinder(objects: list[Any]) -> Callable[[], None]:
    """For random generators, and for Equinox's states, each of which a call uses up."""
    rewind_generators = random_rewinder(objects)
    states = [(vars(item), dict(vars(item))) for item in objects if isinstance(item, eqx.nn.State)]

    def rewind() -> None:
        rewind_generators()
        for live, saved in states:
            live.update(saved)

    return rewind


@contextmanager
def bind(loss: Callable[[Any], Any], params: Any, transition: Any) -> Iterator[BoundLoss]:
    if transition is not None:
        raise InputError("transition names a torch module; on JAX, solver loops are found without it")
    rewind = _rewinder(reachable(loss, params))
    with ExitStack() as stack:
        stack.callback(rewind)
        # JAX logs the traceback of a failed solve as well as raising it, and a step may make one fail.
        logger, silence = logging.getLogger("jax._src.callback"), lambda _: False
        logger.addFilter(silence)
        stack.callback(logger.removeFilter, silence)
        yield _JaxLoss(loss, params, rewind)


class _JaxLoss(BoundLoss):
    def __init__(self, loss: Callable[[Any], Any], params: Any, rewind: Callable[[], None]) -> None:
        self._loss, self._rewind, self._x64 = loss, rewind, jax.enable_x64.value
        with_paths, self._structure = jax.tree.flatten_with_path(params)
        self._leaves = [leaf for _, leaf in with_paths]
        trainable = (
            (jax.tree_util.keystr(path, simple=True, separator=".") or "params", position)
            for position, (path, leaf) in enumerate(with_paths)
            if eqx.is_inexact_array(leaf) and leaf.size
        )
        self._positions = by_name("parameters", trainable)
        for name, position in self._positions.items():
            require_checkable(f"parameter {name!r}", self._leaves[position])
        self.blocks = {
            name: np.asarray(jnp.asarray(self._leaves[at])) for name, at in self._positions.items()
        }
        self._traced = _trace_resumably(self._evaluate, self.blocks)
        self.half_precision = bool(
            self._traced and any("float16" in str(x.dtype) for x in self._traced.arrays())
        )
        self._pullback, self._promoted = cache(self._trace_pullback), cache(self._promote_pullback)
        self.values = {name: np.asarray(self._pullback(name)[1](self.blocks, 1.0)[0]) for name in self._names}

    def _evaluate(self, blocks: Blocks) -> dict[str, Any]:
        self._rewind()
        changed = {self._positions[name]: jnp.asarray(block) for name, block in blocks.items()}
        leaves = [changed.get(*item) for item in enumerate(self._leaves)]
        found = named_terms(self._loss(jax.tree.unflatten(self._structure, leaves)))
        self._order = list(found)  # tracing sorts the keys of a dict
        return found

    @property
    def _names(self) -> list[str]:
        return self._order if self._traced else list(self._evaluate(self.blocks))

    def _trace_pullback(self, term: str) -> tuple[Traced | None, Callable[..., Any]]:
        def pullback(blocks: Blocks, cotangent: Any) -> tuple[Any, Blocks]:
            value, backward = jax.vjp(lambda given: jnp.sum(self._evaluate(given)[term]) * 1.0, blocks)
            return value, backward(jnp.asarray(cotangent, value.dtype))[0]

        traced = self._traced and _trace_resumably(pullback, self.blocks, 1.0)
        return traced, traced.compile() if traced else pullback

    def _promote_pullback(self, term: str) -> PromotedGradient | None:
        traced = self._pullback(term)[0]
        return PromotedGradient(traced, self.blocks, self._x64) if traced else None

    def gradient(self, term: str, cotangent: float = 1.0) -> Blocks:
        found = self._pullback(term)[1](self.blocks, cotangent)[1]
        return {name: np.asarray(found[name], float) for name in self.blocks}

    @cached_property
    def _native_terms(self) -> Callable[[Blocks], Any]:
        return self._traced.compile() if self._traced else self._evaluate

    @cached_property
    def _float64_terms(self) -> Callable[[Blocks], Any]:
        if (traced := self._traced) is None:
            # Promoted parameters carry most of an eager loss with them, but it may draw other numbers.
            for name, value in self._evaluate(_float64(self.blocks)).items():
                if not np.allclose(value, self.values[name], rtol=1e-3, atol=0):
                    raise NotImplementedError("the loss cannot be traced, and has another value in float64")
            return self._evaluate

        def promoted(blocks: Blocks) -> Any:
            found = Float64Interpreter(self._x64).run(traced.jaxpr, *jax.tree.leaves(blocks))
            return jax.tree.unflatten(traced.structure, found)

        return compiled(promoted, _float64(self.blocks))

    def terms(self, blocks: Blocks, float64: bool) -> Terms:
        if float64:
            with jax.enable_x64():
                found = self._float64_terms(_float64(blocks))
        else:
            found = self._native_terms(
                {name: blocks[name].astype(x.dtype) for name, x in self.blocks.items()}
            )
        return {name: np.asarray(value).item() for name, value in found.items()}

    def float64_gradient(self, term: str) -> Blocks:
        if program := self._promoted(term):
            return program(self.blocks)[1]
        with jax.enable_x64():
            return jax.device_get(self._pullback(term)[1](_float64(self.blocks), 1.0)[1])

    def ideal(self, term: str, tol: float) -> IdealModel | None:
        program = self._promoted(term)
        return JaxIdeal(program, self.blocks, tol) if program and program.survey.forward else None


def _float64(blocks: Blocks) -> Blocks:
    return {name: np.asarray(block, float) for name, block in blocks.items()}
