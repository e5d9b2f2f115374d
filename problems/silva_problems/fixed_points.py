"""Manufactured equilibria z = f(params, z), whose rows are independent."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from silva_problems.registry import Array, Namespace, Problem, numpy_namespace, register

Params = dict[str, np.ndarray]
Transition = Callable[[Namespace, tuple[Array, ...], Array], Array]
BATCH, WIDTH = 3, 6


@dataclass(frozen=True, kw_only=True)
class FixedPointProblem(Problem):
    """The equation z = transition(params, z), with a way to draw its parameters and start.

    The reference is Newton's method with complex-step derivatives, so the root should be unique.
    """

    transition: Transition
    """`transition(xp, params, z)`, with `params` a tuple; analytic, as it also gets complex NumPy arrays."""
    draw: Callable[[np.random.Generator], tuple[Params, np.ndarray]]
    """Named parameters, in the order of that tuple, and a start (batch, n)."""
    constructions = ("equilibrium",)


def mixed_map(xp: Namespace, params: tuple[Array, ...], z: Array) -> Array:
    """One family holds the affine, quadratic and saturating cases, so that they share a compilation."""
    a, linear, q, inner, s, source, x, b = params
    return a * z + z @ linear.T + q * z * z + s * xp.tanh(z @ inner.T / s) + x @ source.T + b


def mixed_params(batch: int = BATCH, width: int = WIDTH, **given: Array) -> Params:
    """Parameters of z = az + Wz + qz^2 + s tanh(Vz/s) + Ux + b; those not given leave z = x."""
    square, column = np.zeros((width, width)), np.zeros((batch, 1))
    neutral = {
        "a": column,
        "W": square,
        "q": column,
        "V": square,
        "s": np.ones(()),
        "U": np.eye(width),
        "x": np.zeros((batch, width)),
        "b": np.zeros(width),
    }
    return {name: np.zeros_like(value) + given.get(name, value) for name, value in neutral.items()}


def matrix_with_norm(rng: np.random.Generator, width: int, norm: float, kind: str = "general") -> np.ndarray:
    """A non-symmetric matrix. A "slow" one has `norm` as an eigenvalue; a "non-normal" one is triangular."""
    matrix = rng.normal(size=(width, width))
    if kind == "non-normal":
        matrix = np.triu(np.abs(matrix))
    matrix /= np.linalg.norm(matrix, 2)
    if kind == "slow":
        matrix[0, :] = matrix[:, 0] = 0
        matrix[0, 0] = 1
        rotation = np.linalg.qr(rng.normal(size=(width, width)))[0]
        matrix = rotation @ matrix @ rotation.T
    return norm * matrix


def manufacture(params: Params, root: np.ndarray) -> Params:
    """`params` with the input x chosen so that `root` is the fixed point."""
    rest = mixed_map(numpy_namespace(), tuple((params | {"x": np.zeros_like(root)}).values()), root)
    return params | {"x": np.linalg.solve(params["U"], (root - rest).T).T}


def affine(
    rng: np.random.Generator,
    contraction: float = 0.7,
    kind: str = "general",
    shape: tuple[int, int] = (BATCH, WIDTH),
) -> tuple[Params, np.ndarray]:
    width = shape[1]
    params = mixed_params(
        *shape,
        W=matrix_with_norm(rng, width, contraction, kind),
        U=np.eye(width) + matrix_with_norm(rng, width, 0.5),
        b=rng.normal(size=width),
    )
    return manufacture(params, _random_root(rng, shape)), np.zeros(shape)


def saturating(
    rng: np.random.Generator,
    contraction: float = 0.7,
    kind: str = "non-normal",
    shape: tuple[int, int] = (BATCH, WIDTH),
    scale: float = 1.0,
) -> tuple[Params, np.ndarray]:
    """z = Wz + s tanh(Vz/s) + x, a contraction everywhere, whose root is proportional to s."""
    matrix = matrix_with_norm(rng, shape[1], contraction, kind)
    params = mixed_params(*shape, W=0.3 * matrix, V=0.7 * matrix, s=scale)
    return manufacture(params, scale * _random_root(rng, shape)), np.zeros(shape)


def quadratic(rng: np.random.Generator) -> tuple[Params, np.ndarray]:
    """z = Wz + qz^2 + x, started much nearer to this root than to any other."""
    root = _random_root(rng, (BATCH, WIDTH))
    params = mixed_params(W=matrix_with_norm(rng, WIDTH, 0.3), q=rng.uniform(0.05, 0.1, (BATCH, 1)))
    return manufacture(params, root), 0.5 * root


def _random_root(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    return rng.uniform(0.3, 1.5, shape) * rng.choice([-1, 1], shape)


def ring_map(xp: Namespace, params: tuple[Array, ...], z: Array) -> Array:
    """Neighbours on a ring: cheap at any width, and no solver converges much faster than Picard."""
    a, c, x = params
    return a * xp.roll(z, 1, axis=-1) + c * xp.tanh(z) + x


def ring(
    rng: np.random.Generator, shape: tuple[int, int], contraction: float = 0.6
) -> tuple[Params, np.ndarray]:
    return {"a": np.array(contraction - 0.1), "c": np.array(0.1), "x": _random_root(rng, shape)}, np.zeros(
        shape
    )


for _name, _summary, _draw in (
    ("manufactured-affine", "z = Wz + Ux + b with non-symmetric W; linear algebra", affine),
    ("manufactured-tanh", "z = Wz + tanh(Vz) + x with non-normal W and V and a chosen root", saturating),
    ("manufactured-quadratic", "z = Wz + qz^2 + x with a chosen root", quadratic),
):
    register(FixedPointProblem(name=_name, summary=_summary, transition=mixed_map, draw=_draw))
