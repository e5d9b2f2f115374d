"""A convolutional DEQ in float32 at default settings, on each framework, for `make gpu-check`.

`bench --workload` checks its gradient. As a script, given a backend and a device, this checks its transition.
"""

import sys
from functools import partial

import numpy as np

import silva_bench
from silva_bench.frameworks import arrays_for
from silva_bench.subjects.ours import public_module
from silva_problems import FixedPointProblem, registered

BLOCK = registered(FixedPointProblem)["conv-block"]
WIDTH = 16


def drawn(backend, width):
    """On the default device, as a user's model would be."""
    xp, (params, start) = arrays_for(backend).xp, BLOCK.draw(np.random.default_rng(0), width)
    z0, *params = (xp.asarray(array.astype("float32")) for array in (start, *params.values()))
    return partial(BLOCK.transition, xp), params, z0


def build(backend, width):
    transition, params, z0 = drawn(backend, width)
    solve = public_module(backend).solve_equilibrium
    return lambda params: (solve(partial(transition, params), z0).z[:, ::2] ** 3).mean(), params


TORCH, JAX = (
    silva_bench.workload(
        name=f"conv-{backend}", backend=backend, build=partial(build, backend), widths=[WIDTH]
    )
    for backend in ("torch", "jax")
)


def check_transition(backend, device):
    with arrays_for(backend, "float32", device).default_device():
        transition, (x, *weights), z0 = drawn(backend, WIDTH)
        result = silva_bench.check_transition(lambda z, x: transition((x, *weights), z), z0, x)
    print(result)
    result.raise_if_failed()


if __name__ == "__main__":
    check_transition(*sys.argv[1:])
