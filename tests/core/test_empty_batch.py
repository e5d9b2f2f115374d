"""A batch of no rows gives no rows, and gradients of zero."""

import numpy as np
import pytest

LAYERS = {
    "equilibrium": lambda api, a, x: api.solve_equilibrium(lambda z: a * z + x, 0 * x).z,
    "gmres": lambda api, a, x: api.gmres(lambda v: a * v, x, batch_dims=1).x,
    "factor": lambda api, a, x: api.DEQFactor(lambda z, x: a * z + x, 2, 2).solve_state(x).z,
    "physics": lambda api, a, x: api.SILVAPhysicsInformedEquilibrium(
        2, 2, transition=lambda z, t: a * z + t, readout=abs
    )(x[:, :1]),
    "mirror": lambda api, a, x: api.SILVAPoissonMirrorEquilibrium()(a * x),
}


@pytest.mark.parametrize("layer", LAYERS)
def test_an_empty_batch(on, layer):
    def experiment(a, x):
        return LAYERS[layer](on.api, a, x), on.grad(lambda a: LAYERS[layer](on.api, a, x).sum())(a)

    value, gradient = on.run(experiment, 0.5, np.zeros((0, 2)))
    assert (value.shape, gradient) == ((0, 2), 0)
