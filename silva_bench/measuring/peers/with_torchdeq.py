"""The equilibrium layer as a careful user of torchdeq writes it."""

import torchdeq

from silva_bench.measuring.peers.settings import RIDGE
from silva_bench.measuring.workloads.base import Array, Arrays, Ops
from silva_bench.measuring.workloads.equilibrium import Equilibrium

SOLVERS = {"plain": "fixed_point_iter", "Anderson": "anderson_tiny_ridge", "Broyden": "broyden"}

# The backward solver takes no options, so the ridge has to come with a solver of its own.
torchdeq.solver.register_solver(
    SOLVERS["Anderson"],
    lambda *args, **kwargs: torchdeq.solver.get_solver("anderson")(*args, lam=RIDGE, **kwargs),
)


def choices(cell: Equilibrium) -> dict[str, list[str]]:
    return {"solver": ["plain", "Anderson", "Broyden"], "linear": ["plain", "Anderson"]}


def equilibrium(
    cell: Equilibrium, ops: Ops, arrays: Arrays, *, tol: float, solver: str, linear: str
) -> Array:
    # It pads its statistics to the length of the budget, so a generous one would slow it down.
    budget = cell.plain_iterations(tol)
    layer = torchdeq.get_deq(
        ift=True,
        f_solver=SOLVERS[solver],
        b_solver=SOLVERS[linear],
        f_max_iter=budget,
        b_max_iter=budget,
        f_tol=tol,
        b_tol=tol,
        f_stop_mode="rel",
        b_stop_mode="rel",
    )
    # Broyden would otherwise allocate room for an update at every step of the budget.
    options = {"LBFGS_thres": 20} if solver == "Broyden" else {}
    states, _ = layer(lambda z: cell.transition(ops, z, arrays), arrays["start"], solver_kwargs=options)
    return cell.objective(states[-1], arrays)
