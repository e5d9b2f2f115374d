"""silva-networks, with its default stopping rule, which is absolute, unless a mode says otherwise."""

from collections.abc import Callable
from functools import partial
from typing import Any

import silva_networks as silva
import torch
from torch.nn.functional import linear

from silva_bench.subjects import subject
from silva_bench.subjects.dae_signatures import PURE_ODE, rollout_of
from silva_bench.subjects.modes import ACCELERATED, MATRIX_FREE, ONE_EVALUATION, USES_HISTORY, Mode
from silva_bench.subjects.peers.tuning import RACED_TABLEAUX, RIDGE, Choices, Difficulty, tuned_modes
from silva_reference import tableaux

# Its GMRES does not restart, and solves its least-squares problem afresh at every step.
GMRES_ITERATIONS = 300
# It builds a dense Jacobian by one backward pass for each row, which only pays on narrow states.
DENSE_UNKNOWNS = 16
SOLVERS = ("picard", "anderson", "broyden")
RELATIVE = {
    "ridge": RIDGE,
    "stop_mode": "relative",
    "backward_stop_mode": "relative",
    "anderson_batch_dims": 0,
}


class Layer(torch.nn.Module):
    """`function(params, ...)` as a module: the library finds what to differentiate among its parameters."""

    def __init__(self, function: Callable[..., Any], params: Any) -> None:
        super().__init__()
        self.forward = partial(function, params)
        # Wrapping them in `Parameter` would cut them off from the caller's graph.
        self._parameters.update({str(index): tensor for index, tensor in enumerate(params)})


def _config(tol: float, max_iter: int, **settings: Any) -> Any:
    usual: Any = {"backward_mode": "implicit", "backward_max_iter": max_iter}
    return silva.SolverConfig(tol=tol, backward_tol=tol, max_iter=max_iter, **usual | settings)


def fixed_point(
    f: Any,
    params: Any,
    z0: Any,
    *,
    tol: float,
    max_iter: int,
    damping: float = 1.0,
    history: int = 5,
    backward: str = "implicit",
    backward_max_iter: int | None = None,
    terms: int = 5,
    steps: int = 5,
    tau: float = 0.5,
    refine_steps: int = 0,
    **settings: Any,
) -> Any:
    settings |= {"alpha": damping, "history": history, "backward_max_iter": backward_max_iter or max_iter}
    settings |= {"neumann_terms": terms, "phantom_steps": steps, "phantom_tau": tau}
    # Its Broyden solves one coupled system only.
    settings.setdefault("anderson_batch_dims", int(z0.ndim > 1 and settings.get("solver") != "broyden"))
    if settings.get("backward_solver") == "gmres":
        settings["backward_max_iter"] = min(settings["backward_max_iter"], GMRES_ITERATIONS)
    config = _config(tol, max_iter, backward_mode=backward, shine_refine_steps=refine_steps, **settings)
    result = silva.solve_equilibrium(partial(f, params), z0, config, params=params)
    info = result.info

    def watch_adjoint(*_: Any) -> None:
        if backward == "implicit" and not info["backward_converged"]:
            raise RuntimeError(f"the adjoint did not converge: residual {info['backward_residual']:.3g}")

    if result.z.grad_fn:
        result.z.grad_fn.register_hook(watch_adjoint)
    return result.z, result.converged, {"iterations": result.iterations}


def linear_solve(matvec: Any, params: Any, b: Any, *, tol: float, max_iter: int) -> Any:
    result = silva.gmres(partial(matvec, params), b, tol=tol, max_iter=max_iter)
    return result.x, result.converged, {"residual": result.residual, "iterations": result.iterations}


def physics_loss(
    transition: Any,
    readout: Any,
    params: Any,
    times: Any,
    dynamics: Any,
    *,
    z0: Any,
    jacobian_weight: float,
    tol: float,
    max_iter: int,
    derivative_mode: Any,
    solver_settings: Any = None,
    **settings: Any,
) -> dict[str, Any]:
    (points, width), outputs = z0.shape, settings["initial_state"].shape[-1]
    layers: Any = {"transition": Layer(transition, params), "readout": Layer(readout, params)}
    config = _config(tol, max_iter, **solver_settings or {"anderson_batch_dims": 1})
    model = silva.SILVAPhysicsInformedEquilibrium(
        width, outputs, derivative_mode=derivative_mode, derivative_tol=tol, config=config, **layers
    )

    def watch_forward(module: Any, arguments: Any, result: Any) -> None:
        if hasattr(result, "solver_result") and not result.solver_result.converged:
            raise RuntimeError("the forward solve did not converge")

    # `physics_loss` does not show the forward solve's status.
    model.register_forward_hook(watch_forward)
    # Conventions, not faults: it averages over components, and sums the Jacobian term over points.
    terms = model.physics_loss(
        times, dynamics, jacobian_weight=jacobian_weight / points / outputs, **settings
    )
    scales = {"initial": outputs, "residual": outputs, "total": outputs, "jacobian": 1 / points}
    return vars(terms) | {name: scale * getattr(terms, name) for name, scale in scales.items()}


def dae_step(
    dynamics: Any,
    constraint: Any,
    params: Any,
    y: Any,
    z: Any,
    time: Any,
    step_size: Any,
    *,
    tableau: str,
    tol: float,
    max_iter: int,
    damping: float = 1.0,
    ridge: float = 1e-6,
    linear_solver: str = "dense",
    **settings: Any,
) -> dict[str, Any]:
    method = tableaux.tableau(tableau)
    a, b, c = (torch.tensor(part) for part in (method.a, method.b, method.c))
    options: Any = {
        "damping": damping,
        "ridge": ridge,
        "linear_solver": linear_solver,
        "linear_tol": tol,
    } | settings
    # The layer stores its tableau in the default dtype, so a float64 user sets that first.
    default = torch.get_default_dtype()
    torch.set_default_dtype(y.dtype)
    try:
        layer = silva.SILVAImplicitDAEStep(a=a, b=b, c=c, tol=tol, max_iter=max_iter, **options)
    finally:
        torch.set_default_dtype(default)
    result = layer(y, z, step_size, partial(dynamics, params, time), partial(constraint, params, time))
    return vars(result) | {"residual": result.residual, "residuals": None}


def graph_equilibrium(
    weights: Any,
    x: Any,
    edge_index: Any,
    *,
    scales: Any,
    activation: Any,
    tol: float,
    max_iter: int,
    **edges: Any,
) -> dict[str, Any]:
    (outputs, width), inputs = weights["readout"].shape, x.shape[-1]
    named = dict(zip(("reaction_scale", "diffusion_scale", "advection_scale"), scales, strict=True))
    transition = silva.SILVAGraphConvectionDiffusion(inputs, width, activation=activation, **named)
    model = silva.SILVAPhysicsGuidedGraphDEQ(
        inputs, width, outputs, transition=transition, config=_config(tol, max_iter)
    )
    for name in ("source", "reaction", "diffusion", "advection", "readout"):
        layer = Layer(
            lambda params, v: linear(v, *params), [weights[key] for key in sorted(weights) if name in key]
        )
        setattr(model if name == "readout" else transition, name, layer)
    result = model(x, edge_index, return_result=True, **edges)
    return {"output": result.output, "converged": result.solver_result.converged}


def adversarial_loss(discriminator: Any, params: Any, residual: Any, **options: Any) -> dict[str, Any]:
    judge: Any = Layer(discriminator, params)
    judge.residual_dim = residual.shape[-1]
    return vars(silva.silva_adversarial_residual_loss(judge, residual, **options))


def choices(function: str, cell: Difficulty) -> Choices:
    dense = ["dense"] * (cell.unknowns <= DENSE_UNKNOWNS)
    # Its Broyden forgets everything once the history is full, so it is first tried with a long one.
    histories = [20, 10, 5] if cell.slow else [20, 5]
    return {
        "fixed_point": {"solver": SOLVERS, "backward_solver": [*SOLVERS, "gmres"], "history": histories},
        # Its loop over the points takes nearly all the time, so the forward solver is not searched.
        "physics_loss": {"derivative_mode": [*dense, "matrix_free"]},
        "dae_rollout": {"linear_solver": [*dense, "gmres"]},
    }[function]  # type: ignore[return-value]


TUNED_STAGES = tuned_modes(
    # Newton's corrections need not be exact: this is the library's own linear tolerance.
    {"ridge": 0.0, "linear_tol": 1e-6, "linear_max_iter": GMRES_ITERATIONS},
    tableau=RACED_TABLEAUX,
    linear_solver=["dense", "gmres"],
)
DAE_MODES = {
    "backward-euler": {"tableau": "backward-euler"},
    "gauss-2": {"tableau": "gauss-2"},
    "gauss-2-gmres": Mode({"tableau": "gauss-2", "linear_solver": "gmres"}, traits=[MATRIX_FREE]),
}
SUBJECT = subject(
    name="silva-networks",
    backend="torch",
    fixed_point=fixed_point,
    linear_solve=linear_solve,
    physics_loss=physics_loss,
    dae_step=dae_step,
    dae_rollout=rollout_of(dae_step),
    graph_equilibrium=graph_equilibrium,
    adversarial_loss=adversarial_loss,
    lacks=[PURE_ODE],
    modes={
        "fixed_point": {
            "picard": Mode({"solver": "picard"}, traits=[ONE_EVALUATION]),
            "anderson": Mode({"solver": "anderson"}, traits=[ACCELERATED, USES_HISTORY, ONE_EVALUATION]),
            "broyden": Mode({"solver": "broyden"}, traits=[ACCELERATED, USES_HISTORY]),
        }
        | {name: {"backward": name} for name in ("jfb", "neumann", "phantom", "unrolled")}
        | {"shine": Mode({"backward": "shine", "solver": "broyden"}, traits=[ACCELERATED])}
        | tuned_modes(RELATIVE, solver=SOLVERS, backward_solver=[*SOLVERS, "gmres"], history=[20, 10, 5]),
        "physics_loss": {
            "dense": {"derivative_mode": "dense"},
            "matrix-free": Mode({"derivative_mode": "matrix_free"}, traits=[MATRIX_FREE]),
            **tuned_modes(
                {"solver_settings": RELATIVE | {"backward_solver": "picard"}},
                derivative_mode=["dense", "matrix_free"],
            ),
        },
        "dae_step": DAE_MODES,
        "dae_rollout": DAE_MODES | TUNED_STAGES,
    },
)
