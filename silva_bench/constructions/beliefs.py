"""Gaussian beliefs and messages, one per row."""

import math
from typing import NamedTuple

from array_api_compat import array_namespace

from silva_bench.backends import Array


def apply(matrices: Array, vectors: Array) -> Array:
    return (matrices @ vectors[..., None])[..., 0]


class GaussianBelief(NamedTuple):
    """`mean` is `(batch, n)` and `covariance` is `(batch, n, n)`."""

    mean: Array
    covariance: Array

    def entropy(self) -> Array:
        log_determinant = array_namespace(self.mean).linalg.slogdet(self.covariance)[1]
        return (self.mean.shape[-1] * math.log(2 * math.pi * math.e) + log_determinant) / 2


class GaussianMessage(NamedTuple):
    """The likelihood exp(information x - x precision x / 2). It holds no prior and may be improper."""

    precision: Array
    information: Array

    def posterior(self, prior: GaussianBelief) -> GaussianBelief:
        xp = array_namespace(self.precision)
        identity = xp.diagflat(xp.ones_like(prior.mean[0]))
        # This form needs no inverse of the prior, which may be singular.
        covariance = xp.linalg.solve(identity + prior.covariance @ self.precision, prior.covariance)
        shift = apply(covariance, self.information - apply(self.precision, prior.mean))
        return GaussianBelief(prior.mean + shift, (covariance + covariance.mT) / 2)
