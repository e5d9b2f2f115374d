"""torchdeq through `get_deq`, in training mode, where it builds gradients."""

from typing import Any

from torchdeq import get_deq

from silva_bench.subjects import subject
from silva_bench.subjects.modes import ACCELERATED, Mode


def fixed_point(
    f: Any,
    params: Any,
    z0: Any,
    *,
    tol: float,
    max_iter: int,
    solver: str,
    backward: str = "implicit",
    backward_max_iter: int | None = None,
    steps: int = 5,
    tau: float = 0.5,
) -> Any:
    gradient: Any = {"implicit": {"ift": True}, "jfb": {"grad": 1}, "phantom": {"grad": steps, "tau": tau}}
    deq = get_deq(
        f_solver=solver,
        f_tol=tol,
        f_max_iter=max_iter,
        b_tol=tol,
        b_max_iter=backward_max_iter or max_iter,
        **gradient[backward],
    )

    # The library has no success flags; it reports residuals, for the caller to hold against the tolerance.
    def watch_adjoint(info: Any) -> None:
        if not (info["abs_lowest"] <= tol).all():
            raise RuntimeError(f"the adjoint did not converge: residual {info['abs_lowest'].max():.3g}")

    states, info = deq(lambda z: f(params, z), z0, backward_writer=watch_adjoint)
    return states[-1], info["abs_lowest"] <= tol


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
        }
    },
)
