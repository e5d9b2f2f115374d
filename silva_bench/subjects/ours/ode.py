"""The adaptive integrator, on an ODE and on a whole model."""

from collections.abc import Callable
from functools import partial
from typing import Any

from silva_bench.frameworks import Array
from silva_bench.subjects.modes import STIFF, SUBLINEAR_MEMORY, Mode
from silva_bench.subjects.ours import given, public_module

DEFAULT_TOL = {"float64": 1e-6, "float32": 1e-4}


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


def dae_solve(
    backend: str,
    dynamics: Callable[..., Any],
    constraint: Callable[..., Any] | None,
    params: tuple[Array, ...],
    y0: Any,
    z0: Any,
    times: Array,
    *,
    tol: float | None = None,
    max_iter: int | None = None,
    atol: float | None = None,
    mass: Any = None,
    jumps: Any = None,
    args: Any = None,
    on_failure: str = "raise",
    **settings: Any,
) -> dict[str, Any]:
    layer = public_module(backend).SILVAImplicitDAEStep(on_failure=on_failure, **settings)
    fields = (field and partial(field, params) for field in (dynamics, constraint))
    options = given(rtol=tol, atol=atol or tol, max_steps=max_iter, mass=mass, jumps=jumps, args=args)
    return layer.integrate(y0, z0, times, *fields, time_dependent=True, **options)._asdict()


def _halved(vector: Array) -> Array:
    return vector / 2


FUNCTIONS = {"ode_solve": ode_solve, "dae_solve": dae_solve}
MODES = {
    "ode_solve": {"radau": Mode(traits=[STIFF, SUBLINEAR_MEMORY], default_tol=DEFAULT_TOL)},
    "dae_solve": {
        "radau": Mode(default_tol=DEFAULT_TOL),
        "radau-iia-4-gmres": {"tableau": "radau-iia-4", "preconditioner": _halved},
    },
}
