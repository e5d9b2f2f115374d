"""The DAE functions that a subject may offer, under the conventions of `signatures`.

For y' = dynamics(params, t, y, z), 0 = constraint(params, t, y, z), both written for single vectors.
States are (batch, n) and (batch, m); with no algebraic part m is 0 and `constraint` is None. Every mode
names its method with the keyword `tableau`: "backward-euler", "gauss-N", "radau-iia-N", "lobatto-iiic-N"
or "lobatto-iiia-N" (`silva_reference.tableaux.tableau(name)` has the coefficients). A method of your
own is declared by its coefficients, as `Mode` describes.

dae_step(dynamics, constraint, params, y, z, time, step_size, *, tableau, tol, max_iter)
    One step, differentiable in `params`, `y` and the scalars `time` and `step_size`. Returns a dict with
    "differential" and "algebraic", and raises on failure or adds "converged" (one flag or one per row).
    It may add "iterations", "residual" (a norm of the stage residual), "constraint" (its endpoint value
    or norm), "stage_differential" (batch, stages, n) and "stage_algebraic".
    Options: time_dependent, damping, ridge, linear_solver ("dense" or "gmres"), monitor, flag_rows.

dae_rollout(dynamics, constraint, params, y0, z0, times, *, tableau, tol, max_iter)
    The same over increasing, uneven `times`; the states are (len(times), batch, .), the start included,
    and the reports are per step. Options: time_dependent, monitor, flag_rows. `rollout_of` makes one
    from a step.

A function without the option `time_dependent` only gets equations that ignore t.
"""

import inspect
from collections.abc import Callable
from typing import Any

from silva_bench.subjects.convention import Convention

Array = Any

DAE_FUNCTIONS = {"dae_step": Convention("dae", 7), "dae_rollout": Convention("dae", 6)}
TAKE_A_TABLEAU = ("dae_step", "dae_rollout")
PURE_ODE = "dae-without-constraint"
TIME_GRADIENT = "dae-gradient-in-time"
# A solver that is meant for higher indices lacks this.
INDEX_REFUSAL = "dae-refusal-of-higher-index"
DAE_FEATURES = (PURE_ODE, TIME_GRADIENT, INDEX_REFUSAL)


def rollout_of(step: Callable[..., dict[str, Array]]) -> Callable[..., dict[str, Array]]:
    """A `dae_rollout` that calls `step` in a Python loop, and takes the same options."""

    def rollout(
        dynamics: Any, constraint: Any, params: Any, y0: Array, z0: Array, times: Array, **options: Any
    ) -> dict[str, Array]:
        from array_api_compat import array_namespace

        states, converged = [{"differential": y0, "algebraic": z0}], True
        for start, end in zip(times[:-1], times[1:], strict=True):
            y, z = states[-1]["differential"], states[-1]["algebraic"]
            states.append(step(dynamics, constraint, params, y, z, start, end - start, **options))
            converged = converged & states[-1].get("converged", True)
        stack = array_namespace(y0).stack
        return {name: stack([state[name] for state in states]) for name in states[0]} | {
            "converged": converged
        }

    positional = list(inspect.signature(rollout).parameters.values())[:-1]
    options = list(inspect.signature(step).parameters.values())[len(positional) + 1 :]
    rollout.__signature__ = inspect.Signature(positional + options)  # type: ignore[attr-defined]
    return rollout
