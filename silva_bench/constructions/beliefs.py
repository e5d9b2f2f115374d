"""Gaussian beliefs and messages, one per row."""

import math
from typing import NamedTuple

import numpy as np

from silva_bench.backends import Array, backend_of


def apply(matrices: Array, vectors: Array) -> Array:
    return (matrices @ vectors[..., None])[..., 0]


class GaussianBelief(NamedTuple):
    """A normal distribution for each row.

    `mean` is `(batch, n)` and `covariance` is `(batch, n, n)`.
    """

    mean: Array
    covariance: Array

    def entropy(self) -> Array:
        """For each row, in nats."""
        be = backend_of(self.covariance)
        log_determinant = be.per_matrix(lambda matrices: be.xp.linalg.slogdet(matrices)[1], self.covariance)
        return (self.mean.shape[-1] * math.log(2 * math.pi * math.e) + log_determinant) / 2


class GaussianMessage(NamedTuple):
    """The likelihood exp(information x - x precision x / 2). It holds no prior and may be improper."""

    precision: Array
    information: Array

    def posterior(self, prior: GaussianBelief) -> GaussianBelief:
        """The belief that follows from `prior` and this likelihood."""
        be = backend_of(self.precision)
        identity = be.constant(np.eye(prior.mean.shape[-1]), self.precision)
        # This form needs no inverse of the prior, which may be singular.
        covariance = be.per_matrix(
            be.xp.linalg.solve, identity + prior.covariance @ self.precision, prior.covariance
        )
        shift = apply(covariance, self.information - apply(self.precision, prior.mean))
        return GaussianBelief(prior.mean + shift, (covariance + covariance.mT) / 2)
