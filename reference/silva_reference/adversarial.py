"""The adversarial residual losses, from logits that may be huge or carry a complex step."""

import numpy as np


def _softplus(logits: np.ndarray) -> np.ndarray:
    positive_part = np.where(logits.real > 0, logits, 0)
    return positive_part + np.log1p(np.exp(logits - 2 * positive_part))


def generator_loss(fake_logits: np.ndarray) -> np.ndarray:
    """-E log D(residual), for D the sigmoid of the logit."""
    return np.mean(_softplus(-fake_logits))


def discriminator_loss(real_logits: np.ndarray, fake_logits: np.ndarray) -> np.ndarray:
    """-E log D(reference) - E log(1 - D(residual))."""
    return np.mean(_softplus(-real_logits)) + np.mean(_softplus(fake_logits))
