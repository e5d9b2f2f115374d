"""The other layers at odd sizes, mostly with their own defaults."""

import numpy as np
import torch

from tools.corpus.draws import Draw, Results, program


@program(draws=8)
def inversion(draw: Draw) -> Results:
    inputs, states, method, weight = draw.in_turn(
        [(3, 3, "root", 0), (2, 5, "least_squares", 0), (4, 3, "regularized", 0.2), (3, 1, "regularized", 0)]
    )
    matrix = draw.array(np.eye(inputs, states) + 0.25 * draw.rng.normal(size=(inputs, states)))
    bend = draw.choice(torch.tanh, torch.sinh, lambda x: x + x**3)
    config = draw.api.SolverConfig(on_failure="ignore")
    factor = draw.api.DEQFactor(lambda z, x: z / 3 + bend(x) @ matrix, inputs, states, config)
    z = draw.normal(7, states, scale=draw.choice(1e-3, 0.4, 1))
    start = draw.choice(None, draw.normal(7, inputs))
    result = factor.solve_input(z, method, start, regularization=weight)
    return draw.outcome(result.x, result.converged, z=z, matrix=matrix)


@program(draws=2)
def beliefs(draw: Draw) -> Results:
    width = draw.in_turn([1, 3])
    mix, x = draw.normal(width, width, scale=0.2), draw.normal(4, width)
    factor = draw.api.DEQFactor(lambda z, x: torch.tanh(z @ mix) + x + x @ mix, width, width)
    spread = draw.normal(4, width, width)
    prior = draw.api.GaussianBelief(x, spread @ spread.mT + torch.eye(width))
    state = factor.push_to_state(prior)
    parts = [
        *state,
        *factor.push_to_input(state),
        *factor.likelihood_message(state, x / 2).posterior(prior),
        factor.free_energy(prior, state),
        factor.sensitivity(x, state.mean),
        factor.sensitivity_jvp(x, state.mean, x),
        factor.sensitivity_vjp(x, state.mean, x),
        factor.solve_input(state.mean).x,
    ]
    return draw.outcome(torch.cat([part.reshape(4, -1) for part in parts], dim=1), x=x)


@program(draws=6)
def poisson(draw: Draw) -> Results:
    pixels, side = draw.choice(5, 14), draw.rng.uniform(0.05, 0.2)
    blur = (1 - 2 * side) * np.eye(pixels) + side * (np.eye(pixels, k=1) + np.eye(pixels, k=-1))
    image = draw.rng.uniform(1, 3, (3, pixels)) * draw.choice(1, 30)
    image[:, 2] *= draw.in_turn([1, 1e3, 0])
    # Noisy counts put some pixels on the boundary, and some counts are zero.
    counts = draw.array(draw.choice(np.asarray, draw.rng.poisson)(image @ blur))
    matrix, weight = draw.exact(blur), draw.choice(0, 0, 0.01)
    operator = draw.choice(
        {},
        {"forward_operator": matrix},
        {"forward_operator": matrix},
        {"forward_operator": lambda x: x @ matrix.T, "adjoint_operator": lambda y: y @ matrix},
    )
    regularizer = {"regularizer_gradient": lambda x: weight * x / (1 + x)} if weight else {}
    transition = draw.api.SILVABurgMirrorTransition(**operator, **regularizer)
    x = draw.api.SILVAPoissonMirrorEquilibrium(transition=transition)(counts)
    # Against the dim pixels, which a bright one would hide.
    value = x / (1 + x.detach())
    # Exact counts of an empty pixel leave it on a kink, where there is no gradient.
    return draw.outcome(value, counts=counts) if image.all() else draw.outcome(value)


@program(draws=4)
def physics(draw: Draw) -> Results:
    width, outputs = draw.in_turn([1, 2, 5, 33]), draw.choice(1, 3)
    config = draw.api.SolverConfig(anderson_batch_dims=draw.choice(None, None, 0))
    model = draw.api.SILVAPhysicsInformedEquilibrium(width, outputs, config=config).to(draw.dtype)
    times = draw.array(np.sort(draw.rng.uniform(0, 2, (draw.choice(1, 6), 1)), axis=0))
    terms = model.physics_loss(
        times,
        lambda t, y: t - y**2,
        initial_time=0.0,
        initial_state=draw.normal(outputs),
        jacobian_weight=draw.choice(0, 0.5),
        jacobian_samples=draw.choice(1, 3),
    )
    losses = torch.stack(terms[:4])[:, None]
    return draw.outcome(losses, **dict(model.named_parameters())) | {"prediction": model(times).T}


@program(draws=2)
def graph(draw: Draw) -> Results:
    nodes, edges = draw.in_turn([(7, 15), (30, 40)])
    model = draw.api.SILVAPhysicsGuidedGraphDEQ(3, 5, 2).to(draw.dtype)
    x, index = draw.normal(nodes, 3), torch.tensor(draw.rng.integers(nodes, size=(2, edges)))
    values = draw.choice({}, {"edge_weight": draw.normal(edges), "edge_velocity": draw.normal(edges, 1)})
    return draw.outcome(model(x, index, **values).reshape(1, -1), x=x, **values)


@program(draws=2)
def adversarial(draw: Draw) -> Results:
    discriminator, residual = draw.api.SILVAResidualDiscriminator(3).to(draw.dtype), draw.normal(5, 3)
    options = draw.in_turn([{}, {"reference": draw.normal(5, 3), "instance_noise": 0.3}])
    terms = draw.api.silva_adversarial_residual_loss(discriminator, residual, **options)
    return draw.outcome(torch.cat([term.flatten() for term in terms])[None], residual=residual)


@program(draws=1)
def example_data(draw: Draw) -> Results:
    ivp, dae = (
        make(dtype=draw.dtype)
        for make in (draw.api.make_linear_ivp_dataset, draw.api.make_linear_dae_dataset)
    )
    equations = ivp.dynamics(*ivp[:2]), dae.dynamics(*dae[1:3]), dae.constraint(dae.differential, 1)
    return {str(index): part[None] for index, part in enumerate([*ivp[:3], *dae[:3], *equations])}
