"""The adversarial objective on equation residuals. It is a loss, and solves nothing."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from silva_bench.backends import Array, Backend, Map
from silva_bench.constructions.validation import (
    require_count,
    require_like,
    require_number,
    require_real,
    require_that,
)
from silva_bench.errors import InputError


class AdversarialLoss(NamedTuple):
    """The last two fields are the direct residuals, which a low adversarial loss does not bound."""

    generator: Array
    discriminator: Array
    real_logits: Array
    fake_logits: Array
    mean_squared_residual: Array
    max_residual: Array


def layer_sizes(residual_dim: int, hidden_dim: int, depth: int) -> list[tuple[int, int]]:
    require_count("residual_dim", residual_dim)
    require_count("hidden_dim", hidden_dim)
    require_count("depth", depth, most=1000)
    widths = [residual_dim, *[hidden_dim] * depth, 1]
    return list(zip(widths, widths[1:], strict=False))


def discriminate(be: Backend, layers: Sequence[Map], residual: Array) -> Array:
    *hidden, last = layers
    for layer in hidden:
        residual = be.xp.tanh(layer(residual))
    return last(residual)


def adversarial_loss(
    be: Backend,
    discriminator: Map,
    residual: Array,
    reference: Array,
    instance_noise: float,
    normal: Callable[[tuple[int, ...]], Array],
) -> AdversarialLoss:
    """`normal(shape)` draws standard normal values."""
    xp = be.xp
    require_real(be, "residual", residual)
    if residual.ndim < 2 or 0 in residual.shape:
        raise InputError(f"residual must have shape (points, components), not {tuple(residual.shape)}")
    real = (
        xp.zeros_like(residual) if reference is None else require_like(be, "reference", reference, residual)
    )
    finite = xp.isfinite(residual) & xp.isfinite(real)
    fake = require_that(be, residual, finite, "residual or reference holds NaN or infinity")
    real = be.stop_gradient(real)
    if not be.is_array(instance_noise):
        require_number("instance_noise", instance_noise)
    if be.is_array(instance_noise) or instance_noise:
        noise = instance_noise * normal((2, *residual.shape))
        real, fake = real + noise[0], fake + noise[1]

    real_logits, fake_logits = discriminator(real), discriminator(fake)
    caught = be.softplus(discriminator(be.stop_gradient(fake)))
    return AdversarialLoss(
        xp.mean(be.softplus(-fake_logits)),
        xp.mean(be.softplus(-real_logits)) + xp.mean(caught),
        real_logits,
        fake_logits,
        xp.sum(residual**2) / len(residual),
        xp.max(abs(residual)),
    )
