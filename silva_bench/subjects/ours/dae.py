"""The implicit DAE step and its rollout."""

from collections.abc import Callable
from functools import partial
from typing import Any

from silva_bench.frameworks import Array
from silva_bench.subjects.modes import MATRIX_FREE, ONE_SIDED_TIMES, PRINCIPAL_ROOT, Mode
from silva_bench.subjects.ours import flagging, given, public_module
from silva_reference.tableaux import tableau as coefficients

Function = Callable[..., Array]
REPORTED = ("differential", "algebraic", "converged", "residual", "constraint", "iterations")


def _layer(backend: str, tableau: str, by_coefficients: bool = False, **settings: Any) -> Any:
    """What the layer would choose by default is left to it: backward Euler, and the nodes of a matrix."""
    method = {} if tableau == "backward-euler" else {"tableau": tableau}
    if by_coefficients:
        method = {name: getattr(coefficients(tableau), name) for name in "ab"}
    return public_module(backend).SILVAImplicitDAEStep(**method, **settings)


def _bind(field: Function | None, params: tuple[Array, ...], time_dependent: bool) -> Function | None:
    return field and (partial(field, params) if time_dependent else partial(field, params, None))


def dae_step(
    backend: str,
    dynamics: Function,
    constraint: Function | None,
    params: tuple[Array, ...],
    y: Array,
    z: Array,
    time: Array,
    step_size: Array,
    *,
    time_dependent: bool = False,
    damping: float | None = None,
    ridge: float | None = None,
    linear_solver: str = "auto",
    monitor: Callable[[Any], None] | None = None,
    flag_rows: bool = False,
    **settings: Any,
) -> dict[str, Array]:
    layer = _layer(
        backend,
        **given(damping=damping, ridge=ridge),
        linear_solver=linear_solver,
        monitor=monitor,
        **flagging(flag_rows, settings),
    )
    fields = [_bind(field, params, time_dependent) for field in (dynamics, constraint)]
    result = layer(y, z if constraint else None, step_size, *fields, time=time if time_dependent else None)
    return {name: getattr(result, name) for name in (*REPORTED, "stage_differential", "stage_algebraic")}


def dae_rollout(
    backend: str,
    dynamics: Function,
    constraint: Function | None,
    params: tuple[Array, ...],
    y0: Array,
    z0: Array,
    times: Array,
    *,
    time_dependent: bool = False,
    times_as_list: bool = False,
    monitor: Callable[[Any], None] | None = None,
    flag_rows: bool = False,
    **settings: Any,
) -> dict[str, Array]:
    fields = [_bind(field, params, time_dependent) for field in (dynamics, constraint)]
    grid = list(times) if times_as_list else times
    result = _layer(backend, monitor=monitor, **flagging(flag_rows, settings)).rollout(
        y0, z0 if constraint else None, grid, *fields, **given(time_dependent=time_dependent or None)
    )
    return {name: getattr(result, name) for name in REPORTED}


# Spelt out, so that the records of a step-size study state them.
DENSE = {"damping": 1.0, "linear_solver": "dense"}
KRYLOV = {"damping": 1.0, "linear_solver": "gmres", "linear_restart": 30, "linear_max_iter": 1000}
TABLEAUX = (
    "gauss-2",
    "backward-euler",
    "lobatto-iiic-3",
    "gauss-3",
    "radau-iia-2",
)

FUNCTIONS = {"dae_step": dae_step, "dae_rollout": dae_rollout}
MODES = {
    "dae_step": {
        "gauss-2": Mode({"tableau": "gauss-2"}, traits=[PRINCIPAL_ROOT]),
        "gauss-2-gmres": Mode({"tableau": "gauss-2", **KRYLOV}, traits=[MATRIX_FREE, PRINCIPAL_ROOT]),
        "backward-euler-flagged": Mode(
            {"tableau": "backward-euler", "on_failure": "ignore"}, traits=[PRINCIPAL_ROOT]
        ),
    },
    "dae_rollout": {
        # The first mode gets the most checks, so it is the one that users run.
        "radau-iia-3": Mode(
            {"tableau": "radau-iia-3", "damping": 1.0, "linear_solver": "auto"},
            traits=[PRINCIPAL_ROOT, ONE_SIDED_TIMES],
        ),
        **{name: {"tableau": name, **DENSE} for name in TABLEAUX},
        # Its nodes lie on both ends of a step.
        "lobatto-iiic-2": Mode(
            {"tableau": "lobatto-iiic-2", "times_as_list": True, **DENSE}, traits=[ONE_SIDED_TIMES]
        ),
        "gauss-1-gmres": {"tableau": "gauss-1", **KRYLOV},
        # A tableau of the user's own, and one whose matrix is singular.
        "trapezoid-flagged": {
            "tableau": "lobatto-iiia-2",
            "by_coefficients": True,
            "on_failure": "ignore",
            **DENSE,
        },
    },
}
