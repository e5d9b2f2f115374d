"""A hashable value that two traces share only if they compute the same function of their inputs."""

import hashlib
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

_OWN_SOURCE = f" at {Path(jax.__file__).parent}/"


def of_value(value: Any) -> tuple[Any, ...]:
    """Raises `TypeError` for a value that cannot be compared."""
    if isinstance(value, core.ClosedJaxpr):
        return of_program(value.jaxpr), of_value(value.consts)
    if isinstance(value, core.Jaxpr):
        return of_program(value)
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        plain = (
            jax.random.key_data(jnp.asarray(value))
            if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
            else value
        )
        return value.dtype, value.shape, hashlib.blake2b(np.asarray(plain).tobytes()).digest()
    if isinstance(value, tuple | list):
        return type(value), *map(of_value, value)
    hash(value)
    # The text tells 0.0 from -0.0, and the type 1 from True.
    return type(value), repr(value) if isinstance(value, float) else value


def _parameters(equation: Any) -> Hashable:
    parameters = dict(equation.params)
    if equation.primitive.name == "custom_jvp_call":
        # Each trace has a new rule object. JAX's own rules, such as relu's, depend on nothing but the primal.
        source = parameters["call_jaxpr"].jaxpr.debug_info.func_src_info
        if _OWN_SOURCE in source and _OWN_SOURCE in parameters["jvp_jaxpr_fun"].debug_info.func_src_info:
            parameters["jvp_jaxpr_fun"] = source
    return tuple((name, of_value(value)) for name, value in sorted(parameters.items()))


def of_program(program: core.Jaxpr) -> tuple[Any, ...]:
    numbers: dict[Any, int] = {}

    def name(variable: Any) -> Hashable:
        if isinstance(variable, core.Literal):
            return variable.aval, of_value(np.asarray(variable.val))
        return variable.aval, numbers.setdefault(variable, len(numbers))

    inputs = tuple(map(name, [*program.constvars, *program.invars]))
    equations = tuple(
        (equation.primitive, _parameters(equation), *map(name, [*equation.invars, *equation.outvars]))
        for equation in program.eqns
    )
    return inputs, equations, tuple(map(name, program.outvars))
