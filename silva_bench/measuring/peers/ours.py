"""Our side of the table: the public API with its default solvers."""

from collections.abc import Callable
from typing import Any

from silva_bench.measuring.frameworks import Framework
from silva_bench.measuring.meters import Call
from silva_bench.measuring.peers.settings import MAX_ITER, TOL
from silva_bench.measuring.workloads.base import Array, Arrays
from silva_bench.measuring.workloads.dae import Rollout
from silva_bench.measuring.workloads.equilibrium import Equilibrium
from silva_bench.measuring.workloads.physics import OUTPUTS, Physics

Monitor = Callable[[Any], None] | None


def our_call(cell: Any, ops: Framework, monitor: Monitor = None) -> Call:
    """The call that the table times: it returns the loss and its gradient."""
    loss: Any = {"equilibrium": _equilibrium, "physics": _physics, "dae": _dae}[cell.construction]
    return ops.value_and_gradient(lambda arrays: loss(cell, ops, arrays, monitor), *cell.arrays)


def _config(ops: Framework, monitor: Monitor) -> Any:
    return ops.api.SolverConfig(tol=TOL, max_iter=MAX_ITER, backward_max_iter=MAX_ITER, monitor=monitor)


def _equilibrium(cell: Equilibrium, ops: Framework, arrays: Arrays, monitor: Monitor) -> Array:
    solution = ops.api.solve_equilibrium(
        lambda z: cell.transition(ops, z, arrays), arrays["start"], _config(ops, monitor)
    )
    return cell.objective(solution.z, arrays)


def _physics(cell: Physics, ops: Framework, arrays: Arrays, monitor: Monitor) -> Array:
    model = ops.api.SILVAPhysicsInformedEquilibrium(
        cell.width,
        OUTPUTS,
        transition=lambda z, t: cell.transition(ops, z, t, arrays),
        readout=lambda z: cell.readout(ops, z, arrays),
        derivative_tol=TOL,
        config=_config(ops, monitor),
    )
    return model.physics_loss(
        arrays["times"],
        lambda t, y: cell.dynamics(ops, t, y),
        initial_time=arrays["initial_time"],
        initial_state=arrays["initial_state"],
    ).total


def _dae(cell: Rollout, ops: Framework, arrays: Arrays, monitor: Monitor) -> Array:
    path = ops.api.SILVAImplicitDAEStep(tableau=cell.tableau, tol=TOL, monitor=monitor).rollout(
        arrays["y0"],
        arrays["z0"],
        arrays["times"],
        lambda y, z: cell.dynamics(ops, y, z, arrays),
        lambda y, z: cell.constraint(ops, y, z, arrays),
    )
    return cell.objective(path.differential[1:], path.algebraic[1:])
