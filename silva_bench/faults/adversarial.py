"""A plain adversarial residual loss on torch, and faults in it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from silva_bench.faults import control, plant_class


class Adversary:
    def adversarial_loss(
        self,
        discriminator: Callable[..., Tensor],
        params: Any,
        residual: Tensor,
        *,
        reference: Tensor | None,
        instance_noise: float,
    ) -> dict[str, Tensor]:
        real = self.blur(torch.zeros_like(residual) if reference is None else reference, instance_noise)
        fake = self.blur(residual, instance_noise)
        for_generator, for_discriminator = (discriminator(params, batch) for batch in self.paths(fake))
        real_logits = discriminator(params, real)
        return {
            "generator": self.surprise(for_generator),
            "discriminator": self.surprise(real_logits) + self.surprise(-for_discriminator),
            "real_logits": real_logits,
            "fake_logits": for_generator,
        }

    def blur(self, batch: Tensor, deviation: float) -> Tensor:
        return batch + deviation * torch.randn_like(batch)

    def paths(self, fake: Tensor) -> tuple[Tensor, Tensor]:
        return fake, fake.detach()

    def surprise(self, logits: Tensor) -> Tensor:
        return -torch.nn.functional.logsigmoid(logits).mean()


control("plain-adversary", adversarial_loss=Adversary().adversarial_loss, strict=True)


@plant_class("adversarial-not-detached", "adversarial_loss")
class NotDetached(Adversary):
    """The discriminator's loss reaches the model."""

    def paths(self, fake: Tensor) -> tuple[Tensor, Tensor]:
        return fake, fake


@plant_class("adversarial-generator-detached", "adversarial_loss")
class GeneratorDetached(Adversary):
    """Both losses share the detached logits, so the model gets no gradient."""

    def paths(self, fake: Tensor) -> tuple[Tensor, Tensor]:
        return fake.detach(), fake.detach()


@plant_class("adversarial-log-of-sigmoid", "adversarial_loss")
class LogOfSigmoid(Adversary):
    """The logarithm is taken after the sigmoid, which overflows."""

    def surprise(self, logits: Tensor) -> Tensor:
        return -logits.sigmoid().log().mean()


@plant_class("adversarial-noise-as-variance", "adversarial_loss")
class NoiseAsVariance(Adversary):
    """The instance noise is read as a variance."""

    def blur(self, batch: Tensor, deviation: float) -> Tensor:
        return super().blur(batch, deviation**0.5)
