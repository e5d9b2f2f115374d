"""The functions that a subject may offer. Arrays are the backend's own; `params` is a tuple of them.

A function takes an *option* by naming it as a keyword. A check that needs an option which the function
does not name is `unsupported`. The keywords of the mode under test are always passed.

fixed_point(f, params, z0, *, tol, max_iter)
    Solves z = f(params, z), differentiably in `params`. The rows of `z0` (batch, n) are independent.
    Returns z and raises on failure, or returns (z, converged), or (z, converged, report). `converged`
    is one flag or one per row; `report` may hold "residual" (the 2-norm of f(z) - z, in all or per row)
    and "iterations". Options: damping, history, backward_max_iter; monitor, which is called
    after each solve with a report that has `.solve` and `.iterations`; and flag_rows. If that is true,
    nothing is raised, each row has its own flag, and a failed row spoils neither the others nor, if the
    loss leaves it out, any gradient.
    A mode declares an approximate gradient with the keyword `backward`: "jfb", "neumann" (option
    terms), "phantom" (options steps, tau), "shine" (option refine_steps) or "unrolled" (`max_iter`
    Picard steps). Anything else that a mode promises or excludes is one of the traits of `Mode`.

linear_solve(matvec, params, b, *, tol, max_iter)
    Solves matvec(params, x) = b for one vector, and returns as `fixed_point` does.
    Options: restart, preconditioner (a function of one vector, approximating the inverse).

ode_solve(dynamics, params, y0, times, *, tol, max_iter)
    Solves y' = dynamics(params, t, y) for one vector, from `y0` at `times[0]`, differentiably in `params`,
    `y0` and the increasing `times`. Returns the states (len(times), n), the start included, and raises on
    failure, or returns (states, converged). `tol` is its relative and absolute tolerance and `max_iter`
    its budget of steps. It is adaptive and not meant for stiff problems, unless its `Mode` says otherwise:
    with an `order`, it takes one step from each of `times` to the next.

dae_solve(dynamics, constraint, params, y0, z0, times, *, tol, max_iter)
    Solves y' = dynamics(params, t, y, z), 0 = constraint(params, t, y, z) adaptively, for a batch of
    possibly nested states; `constraint` and `z0` may be None. Returns a dict with "differential" and
    "algebraic", each (len(times), batch, ...), and raises on failure. Options, as `integrate` has them:
    atol, mass, jumps, args, and on_failure, with which "converged" and "time_reached" are returned too.

physics_loss(transition, readout, params, times, dynamics, *, z0, initial_time, initial_state,
             physics_weight, jacobian_weight, tol, max_iter)
    `transition(params, z, t)` and `readout(params, z)` act on batches; `times` is (M, 1), `z0` (M, d)
    is zero, `initial_time` (1, 1), `initial_state` (1, n), and `dynamics(t, y)` gives (M, n). Returns a
    dict with "initial", "residual", "total", "prediction", "time_derivative" and, if it has that term,
    "jacobian"; raises on failure. Options: monitor; probes, the Hutchinson vectors (samples, M, d).

physics_prediction(weights, times, *, state_scale, tol, max_iter)
    For z = tanh(source(t) + state_scale * outer(tanh(inner(z)))), returns a dict with readout(z) as
    "prediction", and its "time_derivative". `weights` holds the (out, in) matrices "source", "inner",
    "outer" and "readout", and for each a bias such as "source_bias".

example_problems(y, z)
    The linear examples that come with the layers, at their default sizes and in the dtype of `y`. Returns
    "ode_times", "target" and "initial_state"; "dae_times", "differential" and "algebraic"; and
    "ode_dynamics", "dae_dynamics" and "constraint" at the (batch, 1) states `y` and `z`.

The other constructions' functions are in `dae_signatures` and `layer_signatures`.
"""

from silva_bench.subjects.convention import BUDGET, Convention
from silva_bench.subjects.dae_signatures import DAE_FEATURES, DAE_FUNCTIONS
from silva_bench.subjects.layer_signatures import LAYER_FUNCTIONS

CONSTRUCTIONS = (
    "equilibrium",
    "linear-solve",
    "ode",
    "physics",
    "dae",
    "factor",
    "graph",
    "mirror",
    "adversarial",
)

CONVENTIONS = {
    "fixed_point": Convention("equilibrium", 3),
    "linear_solve": Convention("linear-solve", 3),
    "ode_solve": Convention("ode", 4),
    "dae_solve": Convention("ode", 6),
    "physics_loss": Convention(
        "physics", 5, ("z0", "initial_time", "initial_state", "physics_weight", "jacobian_weight", *BUDGET)
    ),
    "physics_prediction": Convention("physics", 2, ("state_scale", *BUDGET)),
    "example_problems": Convention("physics", 2, ()),
    **DAE_FUNCTIONS,
    **LAYER_FUNCTIONS,
}

# What a subject may declare that it lacks.
FEATURES: tuple[str, ...] = (*DAE_FEATURES,)
