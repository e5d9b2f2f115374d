"""Problems for the factor, the graph and mirror equilibria, and the adversarial objective."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from silva_problems.registry import Array, Namespace, Problem, register

Inputs = dict[str, np.ndarray]
Draw = Callable[[np.random.Generator], Inputs]
BATCH = 3
FACTOR_PARAMETERS = ("W", "U", "b", "the curvature")
DISCRIMINATOR_PARAMETERS = ("hidden", "bias", "output", "direct")


@dataclass(frozen=True, kw_only=True)
class FactorProblem(Problem):
    draw: Draw
    """The parameters of `factor_cell`, then "x" and "z": one batch of each, unrelated."""
    constructions = ("factor",)


@dataclass(frozen=True, kw_only=True)
class GraphProblem(Problem):
    draw: Draw
    """The features "x", the layers' weights and, optionally, "edge_weight" and "edge_velocity"."""
    edges: tuple[tuple[int, int], ...]
    scales: tuple[float, float, float]
    activation: Callable[[Namespace, Array], Array]
    constructions = ("graph",)


@dataclass(frozen=True, kw_only=True)
class MirrorProblem(Problem):
    draw: Draw
    """The "operator", "observation", the regulariser's "weight", and the manufactured "answer"."""
    step_size: float
    constructions = ("mirror",)


@dataclass(frozen=True, kw_only=True)
class AdversarialProblem(Problem):
    draw: Draw
    """The parameters of `discriminator`, then "residual" and "reference"."""
    constructions = ("adversarial",)


def _conditioned(rng: np.random.Generator, rows: int, columns: int, low: float, high: float) -> np.ndarray:
    left, values, right = np.linalg.svd(rng.normal(size=(rows, columns)), full_matrices=False)
    return left * np.linspace(high, low, len(values)) @ right


def factor_cell(xp: Namespace, params: tuple[Array, ...], z: Array, x: Array) -> Array:
    """Wz + Ux + b at curvature 0; otherwise nonlinear in both channels."""
    w, u, b, curvature = params

    def bend(a: Array) -> Array:
        return a + curvature * (xp.tanh(a) - a)

    return bend(z @ w.T + bend(x) @ u.T + b)


def random_factor(
    rng: np.random.Generator, input_dim: int = 2, state_dim: int = 2, contraction: float = 0.6
) -> Inputs:
    return {
        "W": _conditioned(rng, state_dim, state_dim, contraction / 2, contraction),
        "U": _conditioned(rng, state_dim, input_dim, 0.9, 1.5),
        "b": 0.3 * rng.normal(size=state_dim),
        "the curvature": np.array(0.2),
        "x": rng.uniform(-1, 1, (BATCH, input_dim)),
        "z": rng.uniform(-1, 1, (BATCH, state_dim)),
    }


def linear_factor(rng: np.random.Generator) -> Inputs:
    drawn = random_factor(rng)
    drawn["x"][0], drawn["z"][0] = (1.0, -0.5), (0.7, 1.3)
    return drawn | {
        "W": np.array([[0.3, 0.2], [-0.1, 0.4]]),
        "U": np.array([[1.0, 0.5], [0.0, 2.0]]),
        "b": np.array([0.5, -0.25]),
        "the curvature": np.array(0.0),
    }


def _path_graph(rng: np.random.Generator) -> Inputs:
    weights = dict.fromkeys(("source", "reaction", "diffusion", "advection", "readout"), np.ones((1, 1)))
    biases = dict.fromkeys(("source_bias", "readout_bias"), np.zeros(1))
    return {"x": np.eye(3, 1), **weights, **biases, "edge_velocity": np.array([1.0, -1.0, 1.0, -1.0])}


# Unequal degrees, one-way edges, a repeated edge, a loop, a node with no inflow (4) and an isolated one (6).
IRREGULAR_EDGES = ((0, 1), (1, 0), (2, 1), (4, 1), (4, 2), (3, 2), (3, 2), (3, 3), (1, 3), (2, 5), (5, 0))


def _irregular_graph(rng: np.random.Generator) -> Inputs:
    mixing = {name: _conditioned(rng, 3, 3, 0.5, 1.0) for name in ("reaction", "diffusion", "advection")}
    return {
        "x": rng.normal(size=(7, 2)),
        "source": 0.5 * rng.normal(size=(3, 2)),
        "source_bias": 0.3 * rng.normal(size=3),
        **mixing,
        "readout": _conditioned(rng, 2, 3, 0.8, 1.0),
        "readout_bias": 0.1 * rng.normal(size=2),
        "edge_weight": rng.uniform(0.2, 1.5, len(IRREGULAR_EDGES)),
        "edge_velocity": rng.uniform(-1, 1, len(IRREGULAR_EDGES)),
    }


def linear_regularizer(params: tuple[Array, ...], x: Array) -> Array:
    return params[0] * x


def _denoising(rng: np.random.Generator) -> Inputs:
    answer = np.array([[1.0, 2.0, 3.0], rng.uniform(1.5, 3, 3)])
    return {
        "operator": np.eye(3),
        "observation": answer + answer**2,
        "weight": np.array(1.0),
        "answer": answer,
    }


def _deblurring(rng: np.random.Generator) -> Inputs:
    """Counts y = Ax (1 + v) with A^T v = weight * x make x stationary; v also leaves the range of A."""
    operator = np.eye(5, 3) + rng.uniform(0.02, 0.15, (5, 3))
    answer, weight, inverse = rng.uniform(1.5, 3, (2, 3)), 0.5, np.linalg.pinv(operator)
    misfit = weight * answer @ inverse + rng.uniform(-0.2, 0.2, (2, 5)) @ (np.eye(5) - operator @ inverse)
    counts = answer @ operator.T * (1 + misfit)
    return {"operator": operator, "observation": counts, "weight": np.array(weight), "answer": answer}


def discriminator(xp: Namespace, params: tuple[Array, ...], batch: Array) -> Array:
    hidden, bias, output, direct = params
    return xp.tanh(batch @ hidden + bias) @ output + batch @ direct


def _adversary(rng: np.random.Generator) -> Inputs:
    shapes = {"hidden": (2, 4), "bias": (4,), "output": (4, 1), "direct": (2, 1), "residual": (5, 2)}
    drawn = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    return drawn | {"reference": 0.1 * rng.normal(size=(5, 2))}


register(
    FactorProblem(name="factor-tanh", summary="a factor bent in both channels; Newton", draw=random_factor)
)
register(FactorProblem(name="factor", summary="z = Wz + Ux + b in both directions", draw=linear_factor))
register(
    GraphProblem(
        name="graph-tanh",
        summary="convection and diffusion on an irregular directed graph; dense operators",
        draw=_irregular_graph,
        edges=IRREGULAR_EDGES,
        scales=(0.15, 0.2, 0.1),
        activation=lambda xp, a: xp.tanh(a),
    )
)
register(
    GraphProblem(
        name="graph",
        summary="a linear field on a path of three nodes; (145, 20, 5)/143",
        draw=_path_graph,
        edges=((0, 1), (1, 0), (1, 2), (2, 1)),
        scales=(0.1, 0.2, 0.1),
        activation=lambda xp, a: a,
    )
)
register(
    MirrorProblem(
        name="burg-deblurring",
        summary="Poisson counts through a rectangular operator; a manufactured minimiser",
        draw=_deblurring,
        step_size=0.08,
    )
)
register(
    MirrorProblem(
        name="burg-mirror", summary="A = I and r(x) = x, so x + x^2 = y", draw=_denoising, step_size=0.06
    )
)
register(
    AdversarialProblem(
        name="adversarial", summary="both losses of a small discriminator; their formulas", draw=_adversary
    )
)
