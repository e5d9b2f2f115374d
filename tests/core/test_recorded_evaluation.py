"""On torch, the evaluation that is recorded for the gradient must have the root that was found."""

import numpy as np
import pytest
import torch

from silva_bench.errors import ConvergenceError
from silva_bench.solvers.status import Status
from silva_bench.torch import DEQFactor, SILVAImplicitDAEStep, SILVAPhysicsInformedEquilibrium, SolverConfig


def drifting_gain():
    """A learned factor that is 1 while roots are sought, and 2 where it is recorded for the gradient."""
    gain = torch.ones((), requires_grad=True)
    return lambda: gain * (1 + bool(torch.overrides._get_current_function_mode_stack()))


@pytest.mark.parametrize("steps", [1, 5])
def test_a_step_is_refused_if_another_function_is_differentiated(steps):
    gain = drifting_gain()
    with pytest.raises(ConvergenceError, match="not the one that was solved"):
        SILVAImplicitDAEStep().rollout(torch.ones(1, 1), None, np.arange(steps + 1), lambda y, z: -gain() * y)


def test_an_input_is_refused_if_another_function_is_differentiated():
    gain = drifting_gain()
    factor = DEQFactor(lambda z, x: gain() * x, 1, 1, SolverConfig(on_failure="ignore"))
    assert factor.solve_input(torch.ones(1, 1)).status == Status.CHANGED


def test_a_time_derivative_is_refused_if_another_function_is_differentiated():
    gain, times = drifting_gain(), torch.ones(2, 1)
    layer = SILVAPhysicsInformedEquilibrium(1, 1, transition=lambda z, t: z / 2 + gain() * t)
    with pytest.raises(ConvergenceError, match="not the one that was solved"):
        layer.implicit_time_derivative(times, 2 * times)
