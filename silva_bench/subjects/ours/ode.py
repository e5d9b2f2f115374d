"""The adaptive integrator, on an ODE."""

from collections.abc import Callable

from silva_bench.frameworks import Array
from silva_bench.subjects.modes import STIFF, SUBLINEAR_MEMORY, Mode
from silva_bench.subjects.ours import given, public_module


def ode_solve(
    backend: str,
    dynamics: Callable[..., Array],
    params: tuple[Array, ...],
    y0: Array,
    times: Array,
    *,
    tol: float | None = None,
    max_iter: int | None = None,
) -> Array:
    layer = public_module(backend).SILVAImplicitDAEStep()
    budget = given(rtol=tol, atol=tol, max_steps=max_iter)
    solution = layer.integrate(
        y0[None], None, times, lambda t, y, z: dynamics(params, t, y), time_dependent=True, **budget
    )
    return solution.differential[:, 0]


FUNCTIONS = {"ode_solve": ode_solve}
MODES = {"ode_solve": {"radau": Mode(traits=[STIFF, SUBLINEAR_MEMORY])}}
