"""The equilibrium z = cell(z, x) kept as a residual, so that either side can be solved for."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from silva_bench.backends import Array, Backend
from silva_bench.constructions import inversion
from silva_bench.constructions.beliefs import GaussianBelief, GaussianMessage, apply
from silva_bench.constructions.config import SolverConfig
from silva_bench.constructions.equilibrium import EquilibriumResult, solve_equilibrium
from silva_bench.constructions.validation import require_count, require_like, require_real, require_that
from silva_bench.errors import InputError, require_choice
from silva_bench.solvers.dense import jacobians

POLARITIES = ("state", "input")


def checked_config(input_dim: int, state_dim: int, config: SolverConfig | None) -> SolverConfig:
    require_count("input_dim", input_dim)
    require_count("state_dim", state_dim)
    return config or SolverConfig()


class Factor:
    """The methods of `DEQFactor`, whose fields each framework holds. A polarity names what is solved for."""

    backend: ClassVar[Backend]
    cell: Any
    initial_guess: Any
    input_dim: int
    state_dim: int
    config: SolverConfig

    @property
    def supported_polarities(self) -> tuple[str, ...]:
        return POLARITIES if self.input_dim == self.state_dim else POLARITIES[:1]

    @property
    def is_unidirectional(self) -> bool:
        return len(self.supported_polarities) == 1

    def supports_polarity(self, polarity: str) -> bool:
        """Whether it can be solved for that side, "state" or "input"."""
        require_choice("polarity", polarity, POLARITIES)
        return polarity in self.supported_polarities

    def residual(self, x: Array, z: Array) -> Array:
        """z - cell(z, x)."""
        require_real(self.backend, "x", x, (None, self.input_dim))
        require_like(self.backend, "z", z, x, (len(x), self.state_dim))
        return z - require_like(self.backend, "the cell's value", self.cell(z, x), z)

    def energy(self, x: Array, z: Array) -> Array:
        """Half the squared norm of the residual, for each row."""
        return self.backend.xp.sum(self.residual(x, z) ** 2, axis=1) / 2

    def solve_state(self, x: Array, warm_start: Array = None) -> EquilibriumResult:
        """The equilibrium z for the input `x`.

        The warm start only seeds the solver; it conditions nothing.
        """
        be = self.backend
        require_real(be, "x", x, (None, self.input_dim))
        shape = (len(x), self.state_dim)
        if warm_start is None:
            warm_start = be.zeros(shape, x) if self.initial_guess is None else self.initial_guess(x)
        require_like(be, "the warm start", warm_start, x, shape)
        return solve_equilibrium(be, lambda z: self.cell(z, x), warm_start, self.config)

    def solve_input(
        self, z: Array, method: str = "root", warm_start: Array = None, regularization: float = 0.0
    ) -> inversion.InputResult:
        """The input x whose equilibrium is `z`.

        `regularized` minimises |r|^2 + regularization |x|^2; at 0 that is the root of least norm.
        """
        be = self.backend
        inversion.require_well_posed(method, regularization, self.input_dim, self.state_dim)
        require_real(be, "z", z, (None, self.state_dim))
        shape = (len(z), self.input_dim)
        start = (
            be.zeros(shape, z)
            if warm_start is None
            else require_like(be, "the warm start", warm_start, z, shape)
        )
        return inversion.solve_input(be, self.residual, z, start, method, regularization, self.config)

    def initial_guess_loss(self, x: Array) -> Array:
        """The mean squared distance from `initial_guess(x)` to the equilibrium; it trains the guess alone."""
        if self.initial_guess is None:
            raise InputError("this factor has no initial_guess")
        be, guess = self.backend, self.initial_guess(x)
        target = be.detached(lambda: self.solve_state(x, guess).z)
        return be.xp.sum((guess - target) ** 2) / len(x)

    def _jacobians(self, x: Array, z: Array) -> tuple[Array, Array]:
        be = self.backend
        return jacobians(be, lambda x: self.residual(x, z), x), jacobians(
            be, lambda z: self.residual(x, z), z
        )

    def _solve(self, matrices: Array, rhs: Array) -> Array:
        be = self.backend
        solution = be.per_matrix(be.xp.linalg.solve, matrices, rhs)
        return require_that(
            be, solution, be.xp.isfinite(solution), "the linearisation is singular or not finite"
        )

    def sensitivity(self, x: Array, z: Array, polarity: str = "state", regularization: float = 0.0) -> Array:
        """dz/dx, or dx/dz for "input". A non-square factor uses its linearisation's pseudo-inverse."""
        require_choice("polarity", polarity, POLARITIES)
        in_x, in_z = self._jacobians(x, z)
        if polarity == "state":
            return -self._solve(in_z, in_x)
        if not (self.is_unidirectional or regularization):
            return -self._solve(in_x, in_z)
        ridge = self.backend.constant(regularization * np.eye(min(self.input_dim, self.state_dim)), x)
        if self.state_dim > self.input_dim:
            return -self._solve(in_x.mT @ in_x + ridge, in_x.mT @ in_z)
        return -in_x.mT @ self._solve(in_x @ in_x.mT + ridge, in_z)

    def _linear_fixed_point(self, step: Any, like: Array) -> Array:
        config = dataclasses.replace(self.config, backward_mode="implicit")
        return solve_equilibrium(self.backend, step, self.backend.xp.zeros_like(like), config).z

    def sensitivity_jvp(self, x: Array, z: Array, tangent: Array, polarity: str = "state") -> Array:
        """`sensitivity @ tangent`; for "state" no matrix is formed."""
        be = self.backend
        require_like(be, "tangent", tangent, x if polarity == "state" else z)
        if polarity != "state":
            return apply(self.sensitivity(x, z, polarity), tangent)
        return self._linear_fixed_point(lambda w: be.linearize(self.cell, z, x)[1](w, tangent), z)

    def sensitivity_vjp(self, x: Array, z: Array, cotangent: Array, polarity: str = "state") -> Array:
        """`cotangent @ sensitivity`; for "state" no matrix is formed."""
        be = self.backend
        require_like(be, "cotangent", cotangent, z if polarity == "state" else x)
        if polarity != "state":
            return apply(self.sensitivity(x, z, polarity).mT, cotangent)
        adjoint = self._linear_fixed_point(
            lambda u: cotangent + be.vjp(lambda z: self.cell(z, x), z)[1](u), z
        )
        return be.vjp(lambda x: self.cell(z, x), x)[1](adjoint)

    def _covariance(self, belief: GaussianBelief) -> Array:
        mean = belief.mean
        return require_like(
            self.backend, "covariance", belief.covariance, mean, (*mean.shape, mean.shape[-1])
        )

    def push_to_state(self, belief: GaussianBelief, warm_start: Array = None) -> GaussianBelief:
        """A belief about the input as one about the state, linearised at its mean."""
        z = self.solve_state(belief.mean, warm_start).z
        gain = self.sensitivity(belief.mean, z)
        return GaussianBelief(z, gain @ self._covariance(belief) @ gain.mT)

    def push_to_input(
        self,
        belief: GaussianBelief,
        method: str = "root",
        warm_start: Array = None,
        regularization: float = 0.0,
    ) -> GaussianBelief:
        """A belief about the state as one about the input; the other arguments are `solve_input`'s."""
        x = self.solve_input(belief.mean, method, warm_start, regularization).x
        gain = self.sensitivity(x, belief.mean, "input", regularization)
        return GaussianBelief(x, gain @ self._covariance(belief) @ gain.mT)

    def likelihood_message(self, state_belief: GaussianBelief, around: Array) -> GaussianMessage:
        """What a belief about the state says of the input, linearised at the input `around`."""
        z = self.solve_state(around).z
        gain = self.sensitivity(around, z)
        weighted = self._solve(self._covariance(state_belief), gain).mT
        offset = (
            require_like(self.backend, "the belief's mean", state_belief.mean, z) - z + apply(gain, around)
        )
        return GaussianMessage(weighted @ gain, apply(weighted, offset))

    def free_energy(self, input_belief: GaussianBelief, state_belief: GaussianBelief) -> Array:
        """Expected energy under two independent beliefs, linearised at their means, less their entropies."""
        total = self.energy(input_belief.mean, state_belief.mean)
        matrices = self._jacobians(input_belief.mean, state_belief.mean)
        for belief, jacobian in zip((input_belief, state_belief), matrices, strict=True):
            spread = self.backend.xp.sum((jacobian @ self._covariance(belief)) * jacobian, axis=(1, 2))
            total = total + spread / 2 - belief.entropy()
        return total
