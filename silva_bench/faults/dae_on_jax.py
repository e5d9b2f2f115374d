"""A DAE fault that needs forward mode, which only JAX is asked for."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from silva_bench.faults import control, plant_class
from silva_bench.frameworks import Array
from silva_bench.subjects.dae_signatures import INDEX_REFUSAL

EULER: dict[str, Any] = {
    "backend": "jax",
    "modes": {"dae_step": {"backward-euler": {"tableau": "backward-euler"}}},
}
Residual = Callable[[Array], Array]


def newton(residual: Residual, start: Array, tol: float, max_iter: int) -> Array:
    def unsolved(carry: tuple[int, Array]) -> Array:
        return (carry[0] < max_iter) & (jnp.linalg.norm(residual(carry[1])) > tol)

    def improve(carry: tuple[int, Array]) -> tuple[int, Array]:
        count, point = carry
        return count + 1, point - jnp.linalg.solve(jax.jacfwd(residual)(point), residual(point))

    return jax.lax.while_loop(unsolved, improve, (0, start))[1]


class Euler:
    """Backward Euler, which also solves index 2."""

    def dae_step(
        self,
        dynamics: Any,
        constraint: Any,
        params: Any,
        y: Array,
        z: Array,
        time: Array,
        step_size: Array,
        **options: Any,
    ) -> dict[str, Array]:
        def advance(y: Array, z: Array) -> dict[str, Array]:
            def residual(state: Array) -> Array:
                point = params, time + step_size, state[: len(y)], state[len(y) :]
                return jnp.concatenate([point[2] - y - step_size * dynamics(*point), constraint(*point)])

            solve = partial(newton, tol=options["tol"], max_iter=options["max_iter"])
            state = self.root(residual, jnp.concatenate([y, z]), solve)
            converged = jnp.linalg.norm(residual(state)) <= options["tol"]
            return {"differential": state[: len(y)], "algebraic": state[len(y) :], "converged": converged}

        return jax.vmap(advance)(y, z)

    def root(self, residual: Residual, start: Array, solve: Callable[..., Array]) -> Array:
        return jax.lax.custom_root(
            residual, start, solve, lambda linear, b: jnp.linalg.solve(jax.jacfwd(linear)(b), b)
        )


control("plain-euler", dae_step=Euler().dae_step, lacks=[INDEX_REFUSAL], strict=True, **EULER)


@plant_class("dae-tangent-through-iterations", "dae_step", lacks=[INDEX_REFUSAL], **EULER)
class ThroughIterations(Euler):
    """Newton's loop is differentiated as it stands, so a step that starts at its root has no tangent."""

    def root(self, residual: Residual, start: Array, solve: Callable[..., Array]) -> Array:
        return solve(residual, start)
