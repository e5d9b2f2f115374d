"""The JAX variants: Equinox and Flax models, with solvers written by hand and from packages."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .variant import Variant


def unrolled(steps):
    return lambda f, theta, z: lax.scan(lambda z, _: (f(theta, z), None), z, length=steps)[0]


def iterate(step, z, tol, budget):
    def goes_on(carry):
        count, before, z = carry
        return (count < budget) & (jnp.linalg.norm(z - before) > tol * jnp.linalg.norm(z))

    return lax.while_loop(goes_on, lambda carry: (carry[0] + 1, carry[2], step(carry[2])), (1, z, step(z)))[2]


def implicit(tol=1e-4, budget=100, adjoint_budget=100, transposed=True):
    @partial(jax.custom_vjp, nondiff_argnums=(0,))
    def solve(f, theta, z):
        return iterate(partial(f, theta), z, tol, budget)

    def forward(f, theta, z):
        z = solve(f, theta, z)
        return z, (theta, z)

    def backward(f, saved, cotangent):
        _, pullback = jax.vjp(f, *saved)
        product = (
            (lambda u: pullback(u)[1]) if transposed else jax.linearize(partial(f, saved[0]), saved[1])[1]
        )
        return pullback(iterate(lambda u: cotangent + product(u), cotangent, tol, adjoint_budget))[0], None

    solve.defvjp(forward, backward)
    return solve


def jfb(f, theta, z):
    return f(theta, iterate(partial(f, lax.stop_gradient(theta)), z, 1e-4, 100))


def from_jaxopt(solver, **options):
    def solve(f, theta, z):
        import jaxopt

        return getattr(jaxopt, solver)(lambda z, theta: f(theta, z), **options).run(z, theta).params

    return solve


def from_optimistix(tol, steps=256):
    def solve(f, theta, z):
        import optimistix

        solver = optimistix.FixedPointIteration(tol, tol)
        return optimistix.fixed_point(
            lambda z, theta: f(theta, z), solver, z, theta, max_steps=steps, throw=False
        ).value

    return solve


def ours(**options):
    def solve(f, theta, z):
        from silva_bench.jax import SolverConfig, solve_equilibrium

        return solve_equilibrium(partial(f, theta), z, SolverConfig(**options)).z

    return solve


def drawn(tree, dtype, scale=0.3):
    """The same float32 weights in either precision, which a framework's initialisers do not give."""
    rng = np.random.default_rng(0)

    def draw(leaf):
        if not eqx.is_inexact_array(leaf):
            return leaf
        spread = (
            scale if leaf.ndim < 2 else 2 * scale * (min(leaf.shape[0], leaf.shape[-1]) / leaf.size) ** 0.5
        )
        return jnp.asarray(np.float32(spread * rng.standard_normal(leaf.shape)), dtype)

    return jax.tree.map(draw, tree)


def equinox_mlp(solve, dtype):
    key = jax.random.key(0)
    layers = {
        "inject": eqx.nn.Linear(4, 12, key=key),
        "mix": eqx.nn.Linear(12, 12, key=key),
        "head": eqx.nn.Linear(12, 2, key=key),
    }
    inputs = 3 * drawn(jnp.zeros((6, 4)), dtype)

    def cell(theta, z):
        mix, x = theta
        return jnp.tanh(jax.vmap(mix)(z) + x)

    def loss(layers):
        x = jax.vmap(layers["inject"])(inputs)
        z = solve(cell, (layers["mix"], x), jnp.zeros(x.shape, dtype))
        kept = jax.random.bernoulli(jax.random.key(1), np.float32(0.8), z.shape)
        return jnp.mean((jax.vmap(layers["head"])(z * kept) - 1) ** 2)

    return loss, drawn(layers, dtype, scale=0.4)


def flax_convolution(solve, dtype):
    from flax import linen

    class Cell(linen.Module):
        @linen.compact
        def __call__(self, z, x):
            return linen.GroupNorm(2, dtype=dtype)(linen.relu(x + linen.Conv(4, (3, 3), dtype=dtype)(z)))

    x = 3 * drawn(jnp.zeros(2 * 5 * 5 * 4), dtype).reshape(2, 5, 5, 4)
    shapes = jax.eval_shape(Cell().init, jax.random.key(0), x, x)

    def loss(variables):
        z = solve(lambda variables, z: Cell().apply(variables, z, x), variables, jnp.zeros_like(x))
        return jnp.mean((z - x) ** 2)

    return loss, drawn(jax.tree.map(lambda leaf: jnp.zeros(leaf.shape), shapes), dtype, scale=0.45)


def neural_ode(adjoint, tol):
    def model(exact, dtype):
        import diffrax

        start = 3 * drawn(jnp.zeros(3), dtype)

        def loss(field):
            solution = diffrax.diffeqsolve(
                diffrax.ODETerm(lambda t, y, field: field(y)),
                diffrax.Tsit5() if exact else diffrax.Bosh3(),
                0.0,
                2.0,
                0.02,
                start,
                field,
                stepsize_controller=diffrax.ConstantStepSize() if exact else diffrax.PIDController(tol, tol),
                adjoint=diffrax.RecursiveCheckpointAdjoint() if exact else getattr(diffrax, adjoint)(),
                max_steps=256,
            )
            return jnp.sum(solution.ys**2)

        return loss, drawn(eqx.nn.MLP(3, 3, 8, 1, jnp.tanh, key=jax.random.key(0)), dtype)

    return lambda exact: model(exact, jnp.float64 if exact else jnp.float32)


def variant(name, model, solve, cause=None, twin=None, **more):
    def build(exact):
        return (
            model(twin or unrolled(200), jnp.float64)
            if exact
            else model(solve, jnp.float64 if more.get("x64") else jnp.float32)
        )

    return Variant(name, "jax", build, cause, has_transition=False, **more)


VARIANTS = [
    variant("equinox, custom_vjp, loose", equinox_mlp, implicit(tol=3e-3)),
    variant("equinox, float64, loose", equinox_mlp, implicit(tol=1e-3), x64=True),
    variant("equinox, JFB", equinox_mlp, jfb, "approximation"),
    variant("equinox, no transpose", equinox_mlp, implicit(transposed=False), "fault"),
    variant("equinox, unrolled four times", equinox_mlp, unrolled(4), twin=unrolled(4)),
    variant("equinox, optimistix", equinox_mlp, from_optimistix(3e-3), package="optimistix"),
    variant(
        "equinox, optimistix out of steps",
        equinox_mlp,
        from_optimistix(1e-5, steps=2),
        "forward-solve",
        package="optimistix",
    ),
    variant("equinox, our layer, loose", equinox_mlp, ours(tol=3e-3)),
    variant("equinox, our JFB", equinox_mlp, ours(backward_mode="jfb"), "approximation"),
    variant(
        "flax, jaxopt Anderson",
        flax_convolution,
        from_jaxopt("AndersonAcceleration", tol=1e-2),
        package="jaxopt",
    ),
    variant(
        "flax, jaxopt out of steps",
        flax_convolution,
        from_jaxopt("FixedPointIteration", maxiter=2),
        "forward-solve",
        package="jaxopt",
    ),
    variant("flax, one adjoint step", flax_convolution, implicit(adjoint_budget=1), "adjoint-solve"),
    Variant(
        "diffrax, continuous adjoint",
        "jax",
        neural_ode("BacksolveAdjoint", 1e-4),
        package="diffrax",
        has_transition=False,
    ),
]
