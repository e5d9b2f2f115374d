import numpy as np
import pytest

from silva_bench.errors import InputError


def ones(on, *shape, dtype="float32"):
    return on.array(np.ones(shape), dtype)


def loss(on, dynamics=lambda t, y: y, **changes):
    model = on.api.SILVAPhysicsInformedEquilibrium(
        2, 1, transition=lambda z, t: 0 * z + t, readout=lambda z: z[:, :1]
    )
    return model.physics_loss(
        ones(on, 3, 1), dynamics, **{"initial_time": 0.0, "initial_state": 1.0} | changes
    )


def step(on, dynamics=lambda y, z: -y, constraint=lambda y, z: z - y, z=(1, 1), step_size=0.1):
    return on.api.SILVAImplicitDAEStep()(ones(on, 1, 1), ones(on, *z), step_size, dynamics, constraint)


def graph(on, edges):
    return on.api.SILVAPhysicsGuidedGraphDEQ(1, 2, 1, **on.key)(ones(on, 3, 1), edges)


CASES = {
    "did you mean 'anderson'": lambda on: on.api.SolverConfig(solver="andersen"),
    "max_iter must be an integer": lambda on: on.api.SolverConfig(max_iter=0),
    "tol must be a finite": lambda on: on.api.SolverConfig(tol=float("nan")),
    "needs solver='broyden'": lambda on: on.api.SolverConfig(solver="picard", backward_mode="shine"),
    "float32 or float64, not .*int32": lambda on: on.api.solve_equilibrium(abs, ones(on, 2, dtype="int32")),
    "not .*complex64": lambda on: on.api.solve_equilibrium(abs, ones(on, 2, dtype="complex64")),
    "array of this backend": lambda on: on.api.solve_equilibrium(abs, [1.0]),
    "state is empty": lambda on: on.api.solve_equilibrium(abs, ones(on, 2, 0)),
    r"transition's value must have shape \(2, 1\)": lambda on: on.api.solve_equilibrium(
        lambda z: z[:, 0], ones(on, 2, 1)
    ),
    "did you mean 'derivative_mode'": lambda on: on.api.SILVAPhysicsInformedEquilibrium(
        2, 1, derivativ_mode=1
    ),
    "state_dim must be": lambda on: on.api.SILVAPhysicsInformedEquilibrium(-2, 1),
    "number of weights": lambda on: on.api.SILVAPhysicsInformedEquilibrium(10**7, 1, **on.key),
    "initial_state have shape": lambda on: loss(on, initial_state=[1.0, 2.0]),
    "value of dynamics must have shape": lambda on: loss(on, lambda t, y: y[:, 0]),
    "loss is not finite": lambda on: loss(on, initial_state=float("nan")),
    "jacobian_weight must be": lambda on: loss(on, jacobian_weight=-1),
    "square matrix": lambda on: on.api.SILVAImplicitDAEStep(a=[[1, 0]], b=[1]),
    "did you mean 'radau-iia-3'": lambda on: on.api.SILVAImplicitDAEStep("radau-3"),
    "stage count": lambda on: on.api.SILVAImplicitDAEStep("lobatto-iiic-1"),
    "needs a constraint": lambda on: step(on, constraint=None),
    "algebraic state must have shape": lambda on: step(on, z=(2, 1)),
    "value of constraint must have shape": lambda on: step(on, constraint=lambda y, z: (z - y).sum()),
    "step_size must be one number": lambda on: step(on, step_size=[0.1, 0.2]),
    "over-determined": lambda on: on.api.DEQFactor(max, input_dim=1, state_dim=2).solve_input(ones(on, 1, 2)),
    "node outside 0 to 2": lambda on: graph(on, on.array([[0], [3]], "int32")),
    "not negative": lambda on: on.api.SILVAPoissonMirrorEquilibrium()(-ones(on, 1, 2)),
    "reference must have shape": lambda on: on.api.silva_adversarial_residual_loss(
        abs, ones(on, 3, 1), reference=ones(on, 3)
    ),
}


@pytest.mark.parametrize("cause", CASES)
def test_the_error_names_the_cause(on, cause):
    with pytest.raises(InputError, match=cause):
        CASES[cause](on)
