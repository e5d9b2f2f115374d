"""Run a traced JAX program in float64, captured data and inner casts included, with the same draws."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

Array = Any
Carry = list[Array]

_CALLS = {
    "jit",
    "closed_call",
    "core_call",
    "remat2",
    "custom_jvp_call",
    "custom_vjp_call",
    "custom_vmap_call",
}
# Random numbers are made from bits, and the host's functions are declared for one dtype.
_KEEP_DTYPE = {"bitcast_convert_type", "pure_callback", "io_callback", "ffi_call", "shard_map"}


def promoted_dtype(dtype: Any) -> Any:
    if jnp.issubdtype(dtype, jnp.floating):
        return np.dtype(np.float64)
    return np.dtype(np.complex128) if jnp.issubdtype(dtype, jnp.complexfloating) else dtype


def promote(value: Array) -> Array:
    return _cast(value, promoted_dtype(value.dtype)) if hasattr(value, "dtype") else value


def type_of(atom: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(atom.aval.shape, atom.aval.dtype)


def _cast(value: Array, dtype: Any) -> Array:
    return value if value.dtype == dtype else value.astype(dtype)


class Float64Interpreter:
    """An interpreter of jaxprs, to be traced under `jax.enable_x64`. It inlines calls, and gives only values.

    `traced_x64` is the setting under which the jaxprs were made.
    """

    def __init__(self, traced_x64: bool) -> None:
        self._traced_x64 = traced_x64

    def run(self, program: ClosedJaxpr | Jaxpr, *arguments: Array) -> list[Array]:
        jaxpr, consts = (program.jaxpr, program.consts) if isinstance(program, ClosedJaxpr) else (program, [])
        values = dict(
            zip([*jaxpr.constvars, *jaxpr.invars], map(promote, [*consts, *arguments]), strict=True)
        )

        def read(atom: Any) -> Array:
            return (
                promote(np.asarray(atom.val, type_of(atom).dtype))
                if isinstance(atom, Literal)
                else values[atom]
            )

        for eqn in jaxpr.eqns:
            values.update(
                zip(eqn.outvars, self.equation(eqn, [read(atom) for atom in eqn.invars]), strict=True)
            )
        return [read(atom) for atom in jaxpr.outvars]

    def equation(self, eqn: JaxprEqn, inputs: list[Array]) -> Sequence[Array]:
        name, params = eqn.primitive.name, eqn.params
        if name in _CALLS:
            return self.run(params.get("jaxpr") or params.get("call_jaxpr") or params["call"], *inputs)
        if name == "while":
            return self._while(eqn, inputs)
        if name == "scan":
            return self._scan(eqn, inputs)
        if name == "cond":
            return lax.switch(
                inputs[0], [partial(self.run, branch) for branch in params["branches"]], *inputs[1:]
            )
        if name == "custom_linear_solve":
            lengths = params["const_lengths"]
            first = lengths.matvec + lengths.vecmat
            return self.run(
                params["jaxprs"].solve, *inputs[first : first + lengths.solve], *inputs[sum(lengths) :]
            )
        if name == "reduce_precision":
            return inputs
        if "static" in params:
            # Equinox's primitives, such as lineax's solve, hide their dtypes, but can be traced.
            with jax.enable_x64(self._traced_x64):
                shapes = [type_of(atom) for atom in eqn.invars]
                inlined = jax.make_jaxpr(partial(eqn.primitive.impl, **params))(*shapes)
            return self.run(inlined, *inputs)
        if name in _KEEP_DTYPE:
            inputs = [
                _cast(value, type_of(atom).dtype) for value, atom in zip(inputs, eqn.invars, strict=True)
            ]
        else:
            params = {key: self._parameter(value) for key, value in params.items()}
        with eqn.ctx.manager:
            found = eqn.primitive.bind(*inputs, **eqn.primitive.get_bind_params(params))
        return [promote(value) for value in (found if eqn.primitive.multiple_results else [found])]

    def _parameter(self, value: Any) -> Any:
        if isinstance(value, np.dtype):
            return promoted_dtype(value)
        if isinstance(value, Jaxpr | ClosedJaxpr):  # how a scatter or a reduction combines entries
            avals = [type_of(var) for var in getattr(value, "jaxpr", value).invars]
            shapes = [jax.ShapeDtypeStruct(aval.shape, promoted_dtype(aval.dtype)) for aval in avals]
            traced = jax.make_jaxpr(partial(self.run, value))(*shapes)
            return traced if isinstance(value, ClosedJaxpr) else traced.jaxpr
        return value

    def body_of(self, eqn: JaxprEqn, inputs: list[Array]) -> Callable[[Carry], Carry]:
        """One step of a while loop, or of a scan over nothing."""
        params = eqn.params
        if eqn.primitive.name == "scan":
            return lambda carry: self.run(params["jaxpr"], *inputs[: params["num_consts"]], *carry)
        consts = inputs[params["cond_nconsts"] :][: params["body_nconsts"]]
        return lambda carry: self.run(params["body_jaxpr"], *consts, *carry)

    def _while(self, eqn: JaxprEqn, inputs: list[Array]) -> Carry:
        params, body = eqn.params, self.body_of(eqn, inputs)

        def goes_on(carry: Carry) -> Array:
            return self.run(params["cond_jaxpr"], *inputs[: params["cond_nconsts"]], *carry)[0]

        def masked(carry: Carry) -> Carry:
            """Under vmap each row stops on its own. Once all have, a further step is one of them all."""
            rows = goes_on(carry)
            rows |= ~rows.any()
            return [
                lax.select(lax.broadcast_in_dim(rows, old.shape, range(rows.ndim)), new, old)
                for new, old in zip(body(carry), carry, strict=True)
            ]

        step = masked if params["cond_jaxpr"].out_avals[0].ndim else body
        return lax.while_loop(lambda carry: goes_on(carry).any(), step, inputs[-len(eqn.outvars) :])

    def _scan(self, eqn: JaxprEqn, inputs: list[Array]) -> Carry:
        params = eqn.params
        consts, rest, count = (
            inputs[: params["num_consts"]],
            inputs[params["num_consts"] :],
            params["num_carry"],
        )

        def step(carry: Carry, sliced: Carry) -> tuple[Carry, Carry]:
            found = self.run(params["jaxpr"], *consts, *carry, *sliced)
            return found[:count], found[count:]

        carry, stacked = lax.scan(step, rest[:count], rest[count:], params["length"], params["reverse"])
        return [*carry, *stacked]
