"""Outside `jit`, a call's compiled program serves the next call whose functions trace to the same thing.

Each of the user's functions is traced anew, which is quick; what it captures is passed as an argument.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core

from silva_bench.backends import jax_fingerprint as fingerprint
from silva_bench.backends.base import Array
from silva_bench.backends.jax_guard import original_errors

KEPT = 64
"""Compiled calls that are remembered. Each holds a few megabytes."""
_SETTINGS = ("jax_enable_x64", "jax_default_matmul_precision")


class _Signature(NamedTuple):
    """One way in which the function at a position among the leaves is called."""

    position: int
    structure: Any
    avals: tuple[Any, ...]


class _Program(NamedTuple):
    jaxpr: core.Jaxpr
    structure: Any

    def __call__(self, captured: Sequence[Array], arguments: Sequence[Array]) -> Any:
        return self.structure.unflatten(jax.core.eval_jaxpr(self.jaxpr, captured, *arguments))


def _numbers_as_constants(jaxpr: core.Jaxpr) -> tuple[core.Jaxpr, list[Any]]:
    """So that a closure over another Python number is still the same program."""
    numbers: dict[core.Var, Any] = {}

    def lift(operand: Any) -> Any:
        if not (
            isinstance(operand, core.Literal) and jnp.issubdtype(jnp.result_type(operand.val), jnp.floating)
        ):
            return operand
        numbers[variable := core.Var(operand.aval)] = operand.val
        return variable

    equations = [equation.replace(invars=list(map(lift, equation.invars))) for equation in jaxpr.eqns]
    return jaxpr.replace(constvars=[*jaxpr.constvars, *numbers], eqns=equations), list(numbers.values())


def _placeholder(aval: Any) -> Array:
    """NaN, so that a function that keeps something from these arguments cannot be silently wrong."""
    return jnp.full(aval.shape, jnp.nan if jnp.issubdtype(aval.dtype, jnp.floating) else 0, aval.dtype)


class _Call:
    """`compute(leaves)`, whose leaves are arrays, the user's functions, or fixed values."""

    def __init__(self, compute: Callable[[list[Any]], Any], leaves: list[Any], functions: list[int]) -> None:
        self.compute, self.leaves, self.functions = compute, leaves, functions
        self.arrays = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}
        self.programs: dict[_Signature, _Program] = {}
        self.captured: list[list[Array]] = []
        with core.take_current_trace() as self.caller:
            pass

    def fixed(self) -> Hashable:
        return tuple(
            jax.typeof(leaf) if i in self.arrays else i in self.functions or fingerprint.of_value(leaf)
            for i, leaf in enumerate(self.leaves)
        )

    def trace(self, signature: _Signature) -> None:
        def flat(*arrays: Array) -> Any:
            arguments, keywords = signature.structure.unflatten(arrays)
            return self.leaves[signature.position](*arguments, **keywords)

        with core.set_current_trace(self.caller):
            if all(known.position != signature.position for known in self.programs):
                # What it makes on first use, a cache or Flax's parameters, must not belong to an inner trace.
                with jax.debug_nans(False):
                    flat(*map(_placeholder, signature.avals))
            traced, shapes = jax.make_jaxpr(flat, return_shape=True)(*signature.avals)
        jaxpr, numbers = _numbers_as_constants(traced.jaxpr)
        self.programs[signature] = _Program(jaxpr, jax.tree.structure(shapes))
        self.captured.append([*traced.consts, *numbers])

    def fingerprint(self) -> Hashable:
        return tuple(
            (signature, fingerprint.of_program(program.jaxpr), program.structure)
            for signature, program in self.programs.items()
        )

    def _run(self, arrays: dict[int, Array], captured: list[list[Array]]) -> Any:
        def stand_in(position: int, *arguments: Any, **keywords: Any) -> Any:
            operands, structure = jax.tree.flatten((arguments, keywords))
            signature = _Signature(position, structure, tuple(map(jax.typeof, operands)))
            if signature not in self.programs:
                self.trace(signature)
            return self.programs[signature](captured[list(self.programs).index(signature)], operands)

        replaced = arrays | {position: partial(stand_in, position) for position in self.functions}
        return self.compute([replaced.get(i, leaf) for i, leaf in enumerate(self.leaves)])

    def compile(self) -> Callable[..., Any]:
        # The first trace finds the signatures, and so what is captured; the second takes that as arguments.
        jax.eval_shape(lambda arrays: self._run(arrays, self.captured), self.arrays)
        traced, shapes = jax.make_jaxpr(self._run, return_shape=True)(self.arrays, self.captured)
        return partial(_execute, jax.jit(core.jaxpr_as_fun(traced)), jax.tree.structure(shapes))


def _execute(compiled: Callable[..., list[Array]], structure: Any, *inputs: Any) -> Any:
    with original_errors():
        outputs = compiled(*jax.tree.leaves(inputs))
        jax.block_until_ready(
            [x.to_concrete_value() if isinstance(x, jax.core.Tracer) else x for x in outputs]
        )
    return structure.unflatten(outputs)


_signatures: OrderedDict[Hashable, list[_Signature]] = OrderedDict()
_compiled: OrderedDict[Hashable, Callable[..., Any]] = OrderedDict()


def _remember(cache: OrderedDict[Hashable, Any], key: Hashable, value: Any) -> None:
    cache[key] = value
    cache.move_to_end(key)
    if len(cache) > KEPT:
        cache.popitem(last=False)


def run_compiled(
    name: Hashable, compute: Callable[[list[Any]], Any], leaves: list[Any], functions: list[int]
) -> Any:
    """`compute(leaves)`, which `name` identifies. `functions` are the positions of the user's functions."""
    call = _Call(compute, leaves, functions)
    try:
        kind = name, call.fixed(), *(getattr(jax.config, setting) for setting in _SETTINGS)
        hash(kind)
    except TypeError:
        return compute(leaves)
    try:
        for signature in _signatures.get(kind, ()):
            call.trace(signature)
        program = _compiled.get((kind, call.fingerprint())) or call.compile()
        _remember(_compiled, (kind, call.fingerprint()), program)
    except jax.errors.JAXTypeError:
        # A function that is only called outside the loops may read its argument's values.
        return compute(leaves)
    _remember(_signatures, kind, list(call.programs))
    return program(call.arrays, call.captured)
