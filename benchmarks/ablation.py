"""What each shortcut of the default equilibrium solver gains on the trained cells.

    python benchmarks/ablation.py [torch|jax]

Each figure is the time of a float32 value and gradient at the default tolerance without the shortcut, over
its time with it.
"""

import sys
from contextlib import nullcontext
from importlib import import_module
from unittest.mock import patch

from silva_bench.frameworks import arrays_for
from silva_bench.frameworks.meters import time_interleaved
from silva_bench.measuring.peers.cells import REALISTIC, REALISTIC_HELD_OUT
from silva_bench.solvers.auto import constants

NEVER, SECONDS = 10**9, 1.0
SWITCHED_OFF = {
    "extrapolation": lambda: patch.multiple(constants, PLAIN_STEPS=NEVER),
    "that and unchecked runs": lambda: patch.multiple(constants, PLAIN_STEPS=NEVER, GROWTH=0, FIRST_STEPS=1),
    "probing entries once": lambda: patch.multiple(constants, PROBES_WAIT=0),
}


def training_step(backend, cell, switch):
    """Under `switch`, which a compiled step needs only while it is traced."""
    arrays, api = arrays_for(backend, "float32", "cpu"), import_module(f"silva_bench.{backend}")

    def solve(f, params, start):
        return api.solve_equilibrium(lambda z: f(params, z), start).z

    def build():
        params, inputs = arrays.native(cell.data)
        return lambda params, inputs: cell.loss(arrays.xp, solve, params, inputs), params, inputs

    prepare = arrays.value_and_gradient(build)

    def switched():
        call = prepare()

        def run():
            with switch():
                call()

        return run

    switched()()
    return switched


if __name__ == "__main__":
    backend = sys.argv[1] if sys.argv[1:] else "torch"
    print("cell", *SWITCHED_OFF, sep=" | ")
    for cell in REALISTIC[:3] + REALISTIC_HELD_OUT:
        steps = [training_step(backend, cell, switch) for switch in (nullcontext, *SWITCHED_OFF.values())]
        whole, *without = time_interleaved(steps, SECONDS, 5)
        print(
            cell.label, *(f"{timing.median / whole.median:.2f}" for timing in without), sep=" | ", flush=True
        )
