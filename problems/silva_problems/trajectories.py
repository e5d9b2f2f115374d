"""Transitions f(z, t) and readouts for checking a physics-informed equilibrium without training it."""

import numpy as np

from silva_problems.fixed_points import Params, matrix_with_norm
from silva_problems.registry import Array, Namespace

Blocks = tuple[Array, ...]


def network_transition(xp: Namespace, params: Blocks, z: Array, t: Array) -> Array:
    source, bias, inner, inner_bias, outer = params[:5]
    return xp.tanh(t * source + bias + xp.tanh(z @ inner.T + inner_bias) @ outer.T)


def network_readout(xp: Namespace, params: Blocks, z: Array) -> Array:
    """Nonlinear, so that its Jacobian depends on z* too."""
    readout, readout_bias = params[5:]
    return xp.sin(z) @ readout.T + readout_bias


def network_params(rng: np.random.Generator, width: int, outputs: int, contraction: float = 0.6) -> Params:
    return {
        "source": rng.uniform(0.3, 0.6, width) * rng.choice([-1, 1], width),
        "bias": 0.3 * rng.normal(size=width),
        "inner": np.linalg.qr(rng.normal(size=(width, width)))[0],
        "inner_bias": 0.3 * rng.normal(size=width),
        "outer": matrix_with_norm(rng, width, contraction),
        "readout": rng.normal(size=(outputs, width)) / np.sqrt(width),
        # Far from any registered solution: a term near zero has a gradient that is all cancellation.
        "readout_bias": -rng.uniform(2, 2.5, outputs),
    }


def whole_state(xp: Namespace, params: Blocks, z: Array) -> Array:
    return z


def affine_transition(xp: Namespace, params: Blocks, z: Array, t: Array) -> Array:
    """z = Wz + bt, so z* = (I - W)^-1 b t."""
    matrix, b = params
    return z @ matrix.T + t * b


def ring_transition(xp: Namespace, params: Blocks, z: Array, t: Array) -> Array:
    """Neighbouring components on a ring: memory linear in the width."""
    a, b = params
    return xp.tanh(a * xp.roll(z, 1, axis=-1) + t * b)


def row_mixing_transition(xp: Namespace, params: Blocks, z: Array, t: Array) -> Array:
    """With all times moving together, dz/dt = b / (1 - a) at every point."""
    a, b = params
    return a * xp.roll(z, 1, axis=0) + t * b


def manufactured_transition(xp: Namespace, params: Blocks, z: Array, t: Array) -> Array:
    """phi(t) + h(z) - h(phi(t)), whose equilibrium is phi(t) = exp(t * rates) @ amplitudes."""
    rates, amplitudes, matrix = params
    phi = xp.exp(t * rates) @ amplitudes
    return phi + xp.tanh(z @ matrix.T) - xp.tanh(phi @ matrix.T)
