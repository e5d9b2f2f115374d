"""torchdeq through `get_deq`, in training mode, where it builds gradients."""

from functools import partial
from typing import Any

from torchdeq import get_deq
from torchdeq.solver import get_solver, register_solver

from silva_bench.subjects import subject
from silva_bench.subjects.modes import ACCELERATED, Mode
from silva_bench.subjects.peers.tuning import RIDGE, Choices, Difficulty, tuned_modes

TUNED_SOLVERS = {
    "plain": get_solver("fixed_point_iter"),
    **{f"anderson-{m}": partial(get_solver("anderson"), m=m, lam=RIDGE) for m in (6, 12)},
    # Broyden allocates its whole history, by default as long as the budget, and diverges once that is full.
    **{f"broyden-{m}": partial(get_solver("broyden"), LBFGS_thres=m) for m in (60, 200)},
}
# The backward solver takes no options, so each setting is registered as a solver of its own.
for _name, _solver in TUNED_SOLVERS.items():
    register_solver(_name, _solver)


def fixed_point(
    f: Any,
    params: Any,
    z0: Any,
    *,
    tol: float,
    max_iter: int,
    solver: str,
    linear: str = "fixed_point_iter",
    stop: str = "abs",
    hook: bool = False,
    backward: str = "implicit",
    backward_max_iter: int | None = None,
    steps: int = 5,
    tau: float = 0.5,
) -> Any:
    """With `hook`, the backward pass does not evaluate the transition again."""
    gradient: Any = {
        "implicit": {"hook_ift" if hook else "ift": True},
        "jfb": {"grad": 1},
        "phantom": {"grad": steps, "tau": tau},
    }
    deq = get_deq(
        f_solver=solver,
        b_solver=linear,
        f_stop_mode=stop,
        b_stop_mode=stop,
        f_tol=tol,
        f_max_iter=max_iter,
        b_tol=tol,
        b_max_iter=backward_max_iter or max_iter,
        **gradient[backward],
    )

    lowest = f"{stop}_lowest"

    # The library has no success flags; it reports residuals, for the caller to hold against the tolerance.
    def watch_adjoint(info: Any) -> None:
        if not (info[lowest] <= tol).all():
            raise RuntimeError(f"the adjoint did not converge: residual {info[lowest].max():.3g}")

    states, info = deq(lambda z: f(params, z), z0, backward_writer=watch_adjoint)
    return states[-1], info[lowest] <= tol


def choices(function: str, cell: Difficulty) -> Choices:
    # The search changes one side at a time, and stops every attempt whose other side is hopeless.
    likeliest = "anderson-12" if cell.symmetric or cell.slow else "plain"
    solvers = sorted(TUNED_SOLVERS, key=lambda name: name != likeliest)
    return {"solver": solvers, "linear": solvers}


SUBJECT = subject(
    name="torchdeq",
    backend="torch",
    fixed_point=fixed_point,
    modes={
        "fixed_point": {
            "picard": {"solver": "fixed_point_iter"},
            "anderson": Mode({"solver": "anderson"}, traits=[ACCELERATED]),
            "broyden": Mode({"solver": "broyden"}, traits=[ACCELERATED]),
            "jfb": {"solver": "fixed_point_iter", "backward": "jfb"},
            "phantom": {"solver": "fixed_point_iter", "backward": "phantom"},
            **tuned_modes({"stop": "rel", "hook": True}, solver=[*TUNED_SOLVERS], linear=[*TUNED_SOLVERS]),
        }
    },
)
