"""Equilibrium cells of any size whose rate of contraction is known, for the benchmarks."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from silva_problems.fixed_points import BATCH, WIDTH, FixedPointProblem, Params
from silva_problems.registry import Array, Namespace, register


@dataclass(frozen=True, kw_only=True)
class Cell(FixedPointProblem):
    """|df/dz| is at most `contraction`, and plain iteration converges at nearly that rate."""

    contraction: float
    symmetric: bool
    in_gate: bool = False


def neighbour_weights(rng: np.random.Generator, width: int, strength: float) -> np.ndarray:
    """Weights for `mix_neighbours` whose max-norm and spectral radius are both `strength`."""
    weights = np.array([[0.5], [0.3], [0.2]]) * rng.uniform(0.9, 1, (3, width))
    return strength * weights / weights.sum(0)


def mix_neighbours(xp: Namespace, weights: Array, z: Array) -> Array:
    """A non-symmetric coupling of each component to its two neighbours on a ring, at a linear cost."""
    return weights[0] * z + weights[1] * xp.roll(z, 1, axis=-1) + weights[2] * xp.roll(z, -1, axis=-1)


def _ring(xp: Namespace, params: tuple[Array, ...], z: Array) -> Array:
    x, inner = params
    return xp.tanh(mix_neighbours(xp, inner, z) + x)


def _one_layer(activation: str, xp: Namespace, params: tuple[Array, ...], z: Array) -> Array:
    x, inner = params
    return getattr(xp, activation)(xp.linear(z, inner) + x)


def _sine(xp: Namespace, params: tuple[Array, ...], z: Array) -> Array:
    x, inner, outer = params
    return xp.linear(xp.sin(xp.linear(z, inner) + x), outer)


KINDS = {
    "ring": (_ring, "z = tanh(x + a mix of neighbours on a ring)"),
    "tanh": (partial(_one_layer, "tanh"), "z = tanh(Wz + x)"),
    "arctan": (partial(_one_layer, "atan"), "z = arctan(Wz + x)"),
    "sine": (_sine, "z = V sin(Qz + x), with Q orthogonal and VQ = W"),
}


def cell(kind: str, contraction: float, symmetric: bool = False) -> Cell:
    """W is symmetric, or has its eigenvalues all over a disc."""

    def draw(rng: np.random.Generator, width: int = WIDTH, batch: int = BATCH) -> tuple[Params, np.ndarray]:
        # A strong input would saturate the activation and make every contraction an easy one.
        params = {"x": (1 - contraction) / 2 * rng.normal(size=(batch, width))}
        if kind == "ring":
            params["inner"] = neighbour_weights(rng, width, contraction)
        elif kind == "sine":
            params["inner"] = _orthogonal(rng, width)
            params["outer"] = _normal_matrix(rng, width, contraction, symmetric) @ params["inner"].T
        else:
            params["inner"] = _normal_matrix(rng, width, contraction, symmetric)
        return params, np.zeros((batch, width))

    transition, equation = KINDS[kind]
    return Cell(
        name=f"{kind}{'-symmetric' if symmetric else ''}-{contraction}",
        summary=f"{equation}, contracting by {contraction}; any size",
        transition=transition,  # type: ignore[arg-type]
        draw=draw,
        contraction=contraction,
        symmetric=symmetric,
    )


def _normal_matrix(rng: np.random.Generator, width: int, radius: float, symmetric: bool) -> np.ndarray:
    """Being normal, it has `radius` as its norm too."""
    if symmetric:
        noise = rng.normal(size=(width, width))
        return radius * (noise + noise.T) / np.abs(np.linalg.eigvalsh(noise + noise.T)).max()
    pairs = width // 2
    eigenvalues = np.sqrt(rng.uniform(size=pairs)) * np.exp(1j * rng.uniform(0, np.pi, pairs))
    eigenvalues *= radius / np.abs(eigenvalues).max()
    blocks = np.kron(np.diag(eigenvalues.real), np.eye(2))
    blocks += np.kron(np.diag(eigenvalues.imag), [[0, -1], [1, 0]])
    basis = _orthogonal(rng, width)[:, : 2 * pairs]
    return basis @ blocks @ basis.T


def _orthogonal(rng: np.random.Generator, width: int) -> np.ndarray:
    return np.linalg.qr(rng.normal(size=(width, width)))[0]


for _kind, _symmetric, _contractions in (
    ("ring", False, (0.5, 0.85, 0.99)),
    ("tanh", False, (0.3, 0.9, 0.99)),
    ("tanh", True, (0.9, 0.99)),
    ("sine", False, (0.6, 0.8)),
    ("sine", True, (0.97,)),
    ("arctan", False, (0.7, 0.95)),
):
    for _contraction in _contractions:
        register(cell(_kind, _contraction, _symmetric))
