"""Equilibria, linear solves and the physics loss."""

from collections.abc import Callable
from functools import partial
from typing import Any

from array_api_compat import array_namespace

from silva_bench.frameworks import Array
from silva_bench.subjects.convention import BUDGET
from silva_bench.subjects.modes import (
    ACCELERATED,
    BEYOND_CONTRACTIONS,
    IGNORES_ADJOINT_FAILURE,
    MATRIX_FREE,
    ONE_EVALUATION,
    PLAIN_LIMIT,
    USES_HISTORY,
    Mode,
)
from silva_bench.subjects.ours import config_of, flagging, given, public_module

Function = Callable[..., Array]


def _report(result: Any) -> dict[str, Array]:
    return {"residual": result.residual, "iterations": result.iterations}


def _split(z: Array) -> dict[str, Array]:
    return {"first": z[:, :1], "rest": z[:, 1:]}


def _join(parts: dict[str, Array]) -> Array:
    return array_namespace(parts["first"]).concat([parts["first"], parts["rest"]], axis=1)


def fixed_point(
    backend: str,
    f: Function,
    params: tuple[Array, ...],
    z0: Array,
    *,
    damping: float | None = None,
    history: int | None = None,
    backward: str | None = None,
    backward_max_iter: int | None = None,
    terms: int | None = None,
    steps: int | None = None,
    tau: float | None = None,
    refine_steps: int | None = None,
    monitor: Callable[[Any], None] | None = None,
    flag_rows: bool = False,
    nested: bool = False,
    **settings: Any,
) -> tuple[Array, Array, dict[str, Array]]:
    """With `nested`, a batch of vectors is solved as a dict of its first column and the rest."""
    api = public_module(backend)
    options = given(
        alpha=damping,
        history=history,
        backward_mode=backward,
        backward_max_iter=backward_max_iter or settings.get("max_iter"),
        neumann_terms=terms,
        phantom_steps=steps,
        phantom_tau=tau,
        shine_refine_steps=refine_steps,
        monitor=monitor,
    )
    config = config_of(backend, **options, **flagging(flag_rows, settings))
    if nested and z0.ndim == 2 and z0.shape[1] > 1:
        result = api.solve_equilibrium(lambda parts: _split(f(params, _join(parts))), _split(z0), config)
        return _join(result.z), result.converged, _report(result)
    result = api.solve_equilibrium(partial(f, params), z0, config)
    return result.z, result.converged, _report(result)


def linear_solve(
    backend: str,
    matvec: Function,
    params: tuple[Array, ...],
    b: Array,
    *,
    restart: int | None = None,
    preconditioner: Function | None = None,
    **budget: Any,
) -> tuple[Array, Array, dict[str, Array]]:
    result = public_module(backend).gmres(
        partial(matvec, params), b, **given(restart=restart, preconditioner=preconditioner), **budget
    )
    return result.x, result.converged, _report(result)


def physics_loss(
    backend: str,
    transition: Function,
    readout: Function,
    params: tuple[Array, ...],
    times: Array,
    dynamics: Function,
    *,
    z0: Array,
    initial_state: Array,
    probes: Array | None = None,
    monitor: Callable[[Any], None] | None = None,
    derivative_mode: str = "auto",
    backward: str = "implicit",
    **settings: Any,
) -> dict[str, Array]:
    api = public_module(backend)
    if backend == "jax" and probes is None:
        import jax

        settings["key"] = jax.random.key(0)
    solver = {name: settings.pop(name) for name in (*BUDGET, "anderson_batch_dims") if name in settings}
    model = api.SILVAPhysicsInformedEquilibrium(
        z0.shape[-1],
        initial_state.shape[-1],
        transition=partial(transition, params),
        readout=partial(readout, params),
        derivative_mode=derivative_mode,
        config=api.SolverConfig(backward_mode=backward, monitor=monitor, **solver),
    )
    terms = model.physics_loss(times, dynamics, initial_state=initial_state, probes=probes, **settings)
    names = ("initial", "residual", "jacobian", "total", "prediction", "time_derivative")
    return {name: getattr(terms, name) for name in names}


FUNCTIONS = {"fixed_point": fixed_point, "linear_solve": linear_solve, "physics_loss": physics_loss}
MODES = {
    "fixed_point": {
        "auto": Mode(traits=[ACCELERATED, PLAIN_LIMIT, BEYOND_CONTRACTIONS]),
        "picard": Mode(
            {"solver": "picard", "backward_solver": "picard"}, traits=[ONE_EVALUATION, PLAIN_LIMIT]
        ),
        "anderson": Mode(
            {"solver": "anderson", "backward_solver": "gmres"},
            traits=[ACCELERATED, MATRIX_FREE, USES_HISTORY, ONE_EVALUATION, BEYOND_CONTRACTIONS],
        ),
        "broyden": Mode(
            {"solver": "broyden", "backward_solver": "dense"},
            traits=[ACCELERATED, USES_HISTORY, BEYOND_CONTRACTIONS],
        ),
        "newton": Mode({"solver": "newton"}, traits=[ACCELERATED, BEYOND_CONTRACTIONS]),
        "newton-krylov": Mode(
            {"solver": "newton_krylov"}, traits=[ACCELERATED, MATRIX_FREE, BEYOND_CONTRACTIONS]
        ),
        "flagged": Mode({"on_failure": "ignore", "nested": True}, traits=[IGNORES_ADJOINT_FAILURE]),
        "jfb": {"backward": "jfb"},
        "neumann": Mode({"backward": "neumann", "solver": "picard"}, traits=[ONE_EVALUATION]),
        "phantom": Mode({"backward": "phantom", "solver": "picard"}, traits=[ONE_EVALUATION]),
        "shine": Mode({"backward": "shine", "solver": "broyden"}, traits=[ACCELERATED]),
        "unrolled": {"backward": "unrolled", "on_failure": "ignore"},
    },
    "physics_loss": {
        "auto": {},
        "dense": {"derivative_mode": "dense"},
        "matrix-free": Mode({"derivative_mode": "matrix_free"}, traits=[MATRIX_FREE]),
        "coupled": {"anderson_batch_dims": 0},
        "jfb": {"backward": "jfb"},
        "shine": {"backward": "shine"},
    },
}
