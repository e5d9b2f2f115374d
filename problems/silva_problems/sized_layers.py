"""Problems of any size for the physics loss, linear solves, ODEs and the further layers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from silva_problems.cells import mix_neighbours, neighbour_weights
from silva_problems.registry import Array, Namespace, Problem, register

Named = dict[str, np.ndarray]
Params = tuple[Array, ...]
Drawn = tuple[Named, Named]
GRAPH_FEATURES = 4
EDGES_PER_NODE = 4
DISCRIMINATOR_WIDTH = 32


@dataclass(frozen=True, kw_only=True)
class SizedLayer(Problem):
    construction: str
    equation: Callable[..., Array]
    """`equation(xp, params, ...)`: the function that this construction takes from its user."""
    draw: Callable[[np.random.Generator, int, int], Drawn]
    """`draw(rng, width, batch)`: the parameters, in the order of `params`, and inputs with no gradient."""
    in_gate: bool = False

    @property
    def constructions(self) -> tuple[str, ...]:  # type: ignore[override]
        return (self.construction,)


def linear_layers(rng: np.random.Generator, **sizes: tuple[int, int]) -> Named:
    """For each (inputs, outputs), a weight and a bias at the scale that `torch.nn.Linear` starts from."""
    drawn = {}
    for name, (inputs, outputs) in sizes.items():
        limit = 1 / np.sqrt(inputs)
        drawn[name] = rng.uniform(-limit, limit, (outputs, inputs))
        drawn[f"{name}_bias"] = rng.uniform(-limit, limit, outputs)
    return drawn


# The physics transitions f(z, t). Their parameters start with the source's layer and the readout's.


def readout(xp: Namespace, params: Params, z: Array) -> Array:
    return xp.linear(z, *params[2:4])


def _mlp(xp: Namespace, params: Params, z: Array, t: Array) -> Array:
    source = xp.linear(xp.tanh(xp.linear(t, *params[:2])), *params[4:6])
    return xp.tanh(source + 0.15 * xp.linear(xp.gelu(xp.linear(z, *params[6:8])), *params[8:]))


def _gated(xp: Namespace, params: Params, z: Array, t: Array) -> Array:
    return xp.tanh(
        xp.linear(t, *params[:2]) + xp.linear(z, *params[4:6]) * xp.sigmoid(xp.linear(z, *params[6:]))
    )


def _wave(xp: Namespace, params: Params, z: Array, t: Array) -> Array:
    source = xp.linear(t, *params[:2])
    return xp.tanh(source) + 0.6 * xp.cos(xp.linear(z, *params[4:]) + source)


def _ring(xp: Namespace, params: Params, z: Array, t: Array) -> Array:
    return xp.tanh(xp.linear(t, *params[:2]) + mix_neighbours(xp, params[4], z))


def _draw_network(kind: str, rng: np.random.Generator, d: int, batch: int, outputs: int = 2) -> Drawn:
    ring = {"ring": neighbour_weights(rng, d, 0.5)} if kind == "ring" else {}
    layers = {
        "mlp": {"source_out": (d, d), "field": (d, 2 * d), "field_out": (2 * d, d)},
        "gated": {"value": (d, d), "gate": (d, d)},
        "wave": {"value": (d, d)},
    }.get(kind, {})
    params = linear_layers(rng, source=(1, d), readout=(d, outputs), **layers) | ring
    return params, {"start": np.zeros((batch, d))}


def _matvec(xp: Namespace, params: Params, x: Array) -> Array:
    return x - mix_neighbours(xp, params[0], x)


def _draw_system(rng: np.random.Generator, width: int, batch: int) -> Drawn:
    b, target = rng.normal(size=(2, width))
    return {"ring": neighbour_weights(rng, width, 0.5), "b": b}, {"target": target}


def _neural_field(xp: Namespace, params: Params, t: Array, y: Array) -> Array:
    return 4 * xp.linear(xp.tanh(xp.linear(y, *params[:2])), *params[2:]) - y / 2


def _draw_field(rng: np.random.Generator, width: int, batch: int) -> Drawn:
    params = linear_layers(rng, hidden=(width, width), output=(width, width)) | {"y0": rng.normal(size=width)}
    return params, {"times": np.linspace(0, 2, 11)}


def _factor(xp: Namespace, params: Params, z: Array, x: Array) -> Array:
    """Each side has exactly one solution, given the other."""
    return xp.tanh(mix_neighbours(xp, params[0], z) + x + mix_neighbours(xp, params[1], x))


def _draw_factor(rng: np.random.Generator, width: int, batch: int) -> Drawn:
    params = {name: neighbour_weights(rng, width, 0.5) for name in ("from_z", "from_x")}
    params["given"] = rng.uniform(-0.5, 0.5, (batch, width))
    return params, {"start": np.zeros((batch, width)), "target": rng.normal(size=(batch, width))}


def _draw_graph(rng: np.random.Generator, d: int, nodes: int) -> Drawn:
    params = linear_layers(rng, source=(GRAPH_FEATURES, d), readout=(d, GRAPH_FEATURES))
    params |= {name: linear_layers(rng, mix=(d, d))["mix"] for name in ("reaction", "diffusion", "advection")}
    heads = np.repeat(np.arange(nodes), EDGES_PER_NODE)
    return params, {
        "x": rng.normal(size=(nodes, GRAPH_FEATURES)),
        "edge_index": np.stack([rng.integers(nodes, size=heads.size), heads]),
        "edge_weight": rng.uniform(0.5, 1.5, heads.size),
        "edge_velocity": rng.uniform(-1, 1, heads.size),
        "target": rng.normal(size=(nodes, GRAPH_FEATURES)),
    }


def _draw_blur(rng: np.random.Generator, n: int, batch: int) -> Drawn:
    params = {"weight": rng.uniform(0.5, 1.5, n), "observation": rng.uniform(3, 8, (batch, n))}
    blur = 0.7 * np.eye(n) + rng.uniform(0, 0.6, (n, n)) / n
    return params, {"operator": blur, "start": np.ones((batch, n)), "target": rng.normal(size=(batch, n))}


def _discriminator(xp: Namespace, params: Params, batch: Array) -> Array:
    return xp.linear(xp.tanh(xp.linear(batch, *params[:2])), *params[2:])


def _draw_residuals(rng: np.random.Generator, width: int, batch: int) -> Drawn:
    params = linear_layers(rng, hidden=(width, DISCRIMINATOR_WIDTH), logit=(DISCRIMINATOR_WIDTH, 1))
    return params, {"residual": rng.normal(size=(batch, width))}


def _add(construction: str, name: str, summary: str, equation: Callable, draw: Callable) -> None:
    fields = {"name": f"{construction}-{name}", "summary": f"{summary}; any size"}
    register(SizedLayer(construction=construction, equation=equation, draw=draw, **fields))  # type: ignore[arg-type]


for _kind, _summary, _transition in (
    ("mlp", "z = tanh(source(t) + 0.15 field(z)), both two-layer networks", _mlp),
    ("gated", "z = tanh(source(t) + value(z) sigmoid(gate(z)))", _gated),
    ("wave", "z = tanh(source(t)) + 0.6 cos(value(z) + source(t))", _wave),
    ("ring", "z = tanh(source(t) + a mix of neighbours on a ring)", _ring),
):
    _add("physics", _kind, _summary, _transition, partial(_draw_network, _kind))
_add("linear-solve", "ring", "x - a mix of neighbours on a ring = b", _matvec, _draw_system)
_add("ode", "neural", "y' = a two-layer network of y, less y/2", _neural_field, _draw_field)
_add("factor", "ring", "z = tanh(x + mixes of neighbours in z and in x)", _factor, _draw_factor)
_add("graph", "convection-diffusion", "a random graph", lambda xp, a: xp.tanh(a), _draw_graph)
_add("mirror", "poisson-blur", "Poisson deblurring, r(x) = wx", lambda xp, p, x: p[0] * x, _draw_blur)
_add("adversarial", "discriminator", "a two-layer discriminator", _discriminator, _draw_residuals)
