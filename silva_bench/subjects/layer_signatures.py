"""The factor, graph, mirror and adversarial functions, under the conventions of `signatures`.

Each returns a dict. One that solves raises on failure or adds "converged"; entries in brackets are
checked if they are there. A factor is the relation z = cell(params, z, x), on batches.

factor_solve(cell, params, given, start, *, unknown, method, regularization, tol, max_iter)
    Solves for `unknown`, "state" (z, given x) or "input" (x, given z), from the warm start `start`.
    `method` is "root", which refuses an input whose width is not the state's, "least_squares", or
    "regularized", which minimises |z - cell|^2/2 + regularization |x|^2/2 and at 0 gives the least-norm
    root. Returns "value" and ["iterations"]. Option: flag_rows.

factor_linearise(cell, params, x, z, tangent, cotangent, *, unknown, tol, max_iter)
    Returns "residual" (z - cell), "energy" (|residual|^2/2 per row), "sensitivity" (d unknown/d given,
    one matrix per row), its products "jvp" and "vjp", and ["directions"], how many polarities it supports.
    Option: regularization. With it, the input of a non-square factor has the sensitivity of the penalised
    least-squares problem in the linearised residual.

factor_beliefs(cell, params, input_belief, state_belief, *, tol, max_iter)
    A belief is (mean (B, n), covariance (B, n, n)). Returns the beliefs "to_state" and "to_input", pushed
    through the linearised factor; "message", the (precision, information) that `state_belief` gives about
    x around the input's mean; "posterior", that message times `input_belief`; the input's "entropy"; and
    "free_energy", the linearised mean energy under both beliefs minus both entropies.

factor_guess_loss(cell, params, guess, x, *, state_dim, tol, max_iter)
    Returns "loss", the mean over rows of |guess(x) - z*|^2, with z* held fixed.

graph_equilibrium(weights, x, edge_index, *, edge_weight, edge_velocity, scales, activation, tol, max_iter)
    Solves Z = activation(S(x) + r R(Z) + d D(LZ) - a A(GZ)) for `scales` = (r, d, a), and returns its
    readout as "output". `weights` holds the (out, in) matrices "source", "reaction", "diffusion",
    "advection" and "readout", with "source_bias" and "readout_bias". The edge values may be None.

mirror_equilibrium(operator, observation, regularizer_gradient, params, start, *, step_size, tol, max_iter)
    Returns as "output" the positive fixed point of the Burg mirror step for the (m, n) matrix `operator`,
    `observation` (B, m) and `regularizer_gradient(params, x)`, and ["intensity"], its image.
    Option: neutral, which names the "operator" if it is the identity and the "regularizer" if it is zero,
    so that they can be left out.

mirror_step(operator, observation, regularizer_gradient, params, x, *, step_size)
    Returns as "output" one Burg step, x / (1 + step_size x (A^T (1 - y / A x) + r(x))).

adversarial_loss(discriminator, params, residual, *, reference, instance_noise)
    `discriminator(params, batch)` gives logits (B, 1); `reference` may be None, meaning zero. Returns
    "generator", "discriminator", "real_logits", "fake_logits", and ["mean_squared_residual"] (summed over
    components) and ["max_residual"].

discriminator_logits(layers, residual)
    Returns as "output" the (B, 1) logits of a network with tanh between its `layers`, each (weight, bias).
"""

from silva_bench.subjects.convention import BUDGET, Convention

LAYER_FUNCTIONS = {
    "factor_solve": Convention("factor", 4, ("unknown", "method", "regularization", *BUDGET)),
    "factor_linearise": Convention("factor", 6, ("unknown", *BUDGET)),
    "factor_beliefs": Convention("factor", 4),
    "factor_guess_loss": Convention("factor", 4, ("state_dim", *BUDGET)),
    "graph_equilibrium": Convention(
        "graph", 3, ("edge_weight", "edge_velocity", "scales", "activation", *BUDGET)
    ),
    "mirror_equilibrium": Convention("mirror", 5, ("step_size", *BUDGET)),
    "mirror_step": Convention("mirror", 5, ("step_size",)),
    "discriminator_logits": Convention("adversarial", 2, ()),
    "adversarial_loss": Convention("adversarial", 3, ("reference", "instance_noise")),
}
