"""A plain factor on torch, and faults in it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from silva_bench.errors import InputError
from silva_bench.faults import control, plant_class
from silva_bench.faults.newton import Newton, Residual, Root, identity, row_jacobians

Cell = Callable[..., Tensor]
Belief = tuple[Tensor, Tensor]
FUNCTIONS = ("factor_solve", "factor_linearise", "factor_beliefs", "factor_guess_loss")


def apply(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices @ vectors[..., None])[..., 0]


class Factor(Newton):
    def factor_solve(
        self,
        cell: Cell,
        params: Any,
        given: Tensor,
        start: Tensor,
        *,
        unknown: str,
        method: str = "root",
        regularization: float = 0.0,
        **limits: Any,
    ) -> dict[str, Any]:
        if unknown == "state":
            root = self.solve_state(lambda z: z - cell(params, z, given), start, **limits)
        else:
            root = self.solve_input(
                lambda x: given - cell(params, given, x), start, method, regularization, **limits
            )
        return root._asdict()

    def solve_state(self, residual: Residual, start: Tensor, **limits: Any) -> Root:
        return self.root(residual, start, **limits)

    def solve_input(
        self, residual: Residual, start: Tensor, method: str, weight: float, **limits: Any
    ) -> Root:
        width, equations = start.shape[1], residual(start).shape[1]
        if method == "root":
            if width != equations:
                raise InputError("a root-find needs as many unknowns as equations")
            return self.confirmed(self.root(residual, start, **limits), residual, start)
        if weight or width < equations:
            return self.root(lambda x: self.pull(residual, x, residual(x)) + weight * x, start, **limits)

        def lagrange_conditions(both: Tensor) -> Tensor:
            x, multipliers = both.split([width, equations], dim=1)
            return torch.cat([x + self.pull(residual, x, multipliers), residual(x)], dim=1)

        root = self.root(lagrange_conditions, torch.nn.functional.pad(start, (0, equations)), **limits)
        return root._replace(value=root.value[:, :width])

    def confirmed(self, root: Root, residual: Residual, start: Tensor) -> Root:
        """A small residual locates a root only if the Jacobian there is regular."""
        jacobians = row_jacobians(residual, root.value.detach()).detach().nan_to_num()
        regular = torch.linalg.cond(jacobians) < 0.01 / torch.finfo(start.dtype).eps
        return root._replace(converged=root.converged & regular)

    def pull(self, residual: Residual, x: Tensor, cotangent: Tensor) -> Tensor:
        return torch.func.vjp(residual, x)[1](cotangent)[0]

    def jacobians(self, cell: Cell, params: Any, x: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        in_x = row_jacobians(lambda x: z - cell(params, z, x), x)
        return in_x, row_jacobians(lambda z: z - cell(params, z, x), z)

    def sensitivity(
        self, cell: Cell, params: Any, x: Tensor, z: Tensor, unknown: str, weight: float = 0.0
    ) -> Tensor:
        in_x, in_z = self.jacobians(cell, params, x, z)
        return -(torch.linalg.solve(in_z, in_x) if unknown == "state" else self.invert(in_x, weight) @ in_z)

    def invert(self, matrices: Tensor, weight: float) -> Tensor:
        left, values, right = torch.linalg.svd(matrices, full_matrices=False)
        return right.mT * (values / (values**2 + weight))[:, None] @ left.mT

    def factor_linearise(
        self,
        cell: Cell,
        params: Any,
        x: Tensor,
        z: Tensor,
        tangent: Tensor,
        cotangent: Tensor,
        *,
        unknown: str,
        regularization: float = 0.0,
        **_: Any,
    ) -> dict[str, Any]:
        residual, matrices = (
            z - cell(params, z, x),
            self.sensitivity(cell, params, x, z, unknown, regularization),
        )
        return {
            "residual": residual,
            "energy": residual.square().sum(1) / 2,
            "sensitivity": matrices,
            "jvp": apply(matrices, tangent),
            "vjp": apply(matrices.mT, cotangent),
        }

    def factor_beliefs(
        self, cell: Cell, params: Any, on_input: Belief, on_state: Belief, **limits: Any
    ) -> dict[str, Any]:
        (x, x_spread), (z, z_spread) = on_input, on_state
        image = self.factor_solve(cell, params, x, z, unknown="state", **limits)["value"]
        source = self.factor_solve(cell, params, z, x, unknown="input", **limits)["value"]
        forward = self.sensitivity(cell, params, x, image, "state")
        backward = self.sensitivity(cell, params, source, z, "input")
        weighted = forward.mT @ z_spread.inverse()
        message = weighted @ forward, apply(weighted, z - image + apply(forward, x))
        spread = (message[0] + x_spread.inverse()).inverse()
        in_x, in_z = self.jacobians(cell, params, x, z)
        variance = (in_x @ x_spread * in_x).sum((1, 2)) + (in_z @ z_spread * in_z).sum((1, 2))
        energy = ((z - cell(params, z, x)).square().sum(1) + variance) / 2
        return {
            "to_state": (image, self.push(forward, x_spread)),
            "to_input": (source, self.push(backward, z_spread)),
            "message": message,
            "posterior": (apply(spread, message[1] + apply(x_spread.inverse(), x)), spread),
            "entropy": self.entropy(x_spread),
            "free_energy": energy - self.entropy(x_spread) - self.entropy(z_spread),
        }

    def push(self, sensitivity: Tensor, covariance: Tensor) -> Tensor:
        return sensitivity @ covariance @ sensitivity.mT

    def entropy(self, covariance: Tensor) -> Tensor:
        return torch.logdet(2 * torch.pi * torch.e * covariance) / 2

    def factor_guess_loss(
        self, cell: Cell, params: Any, guess: Residual, x: Tensor, *, state_dim: int, **limits: Any
    ) -> dict[str, Any]:
        state = self.factor_solve(cell, params, x, guess(x), unknown="state", **limits)["value"]
        return {"loss": (guess(x) - self.target(state)).square().sum(1).mean()}

    def target(self, state: Tensor) -> Tensor:
        return state.detach()


control("plain-factor", relative=True, strict=True, **{name: getattr(Factor(), name) for name in FUNCTIONS})
in_solve: Callable[..., Any] = partial(plant_class, function="factor_solve", relative=True)


@in_solve("factor-warm-start-ignored")
class WarmStartIgnored(Factor):
    """The state's solve always starts from zero."""

    def solve_state(self, residual: Residual, start: Tensor, **limits: Any) -> Root:
        return super().solve_state(residual, torch.zeros_like(start), **limits)


@in_solve("factor-picard-only")
class PicardOnly(Factor):
    """The state is found by iterating the cell, as if every relation contracted."""

    def solve_state(self, residual: Residual, start: Tensor, **limits: Any) -> Root:
        with torch.no_grad():
            for _ in range(100):
                start = start - residual(start)
        return super().solve_state(residual, start, **limits | {"max_iter": 0})


@in_solve("factor-input-one-linear-solve")
class OneLinearSolve(Factor):
    """The input comes from one linear solve, which is right only for a linear cell."""

    def solve_input(
        self, residual: Residual, start: Tensor, method: str, weight: float, **limits: Any
    ) -> Root:
        if method != "root":
            return super().solve_input(residual, start, method, weight, **limits)
        value = start - self.inverse(residual, start)(residual(start))
        return Root(value, value.new_ones((), dtype=torch.bool), value.new_zeros(()), 1)


@in_solve("factor-non-square-accepted")
class NonSquareAccepted(Factor):
    """A non-square root-find quietly becomes least squares."""

    def solve_input(
        self, residual: Residual, start: Tensor, method: str, weight: float, **limits: Any
    ) -> Root:
        square = start.shape == residual(start).shape
        return super().solve_input(residual, start, method if square else "least_squares", weight, **limits)


@in_solve("factor-gauss-newton-gradient")
class GaussNewtonGradient(Factor):
    """The least-squares gradient treats the Jacobian as constant, dropping the residual's curvature."""

    def confirmed(self, root: Root, residual: Residual, start: Tensor) -> Root:
        """A small residual locates a root only if the Jacobian there is regular."""
        jacobians = row_jacobians(residual, root.value.detach()).detach().nan_to_num()
        regular = torch.linalg.cond(jacobians) < 0.01 / torch.finfo(start.dtype).eps
        return root._replace(converged=root.converged & regular)

    def pull(self, residual: Residual, x: Tensor, cotangent: Tensor) -> Tensor:
        return apply(row_jacobians(residual, x.detach()).detach().mT, cotangent)


@in_solve("factor-penalty-doubled")
class PenaltyDoubled(Factor):
    """The penalty lacks its factor of one half."""

    def solve_input(
        self, residual: Residual, start: Tensor, method: str, weight: float, **limits: Any
    ) -> Root:
        return super().solve_input(residual, start, method, 2 * weight, **limits)


@plant_class("factor-sensitivity-by-differences", "factor_linearise")
class FiniteDifferences(Factor):
    """The Jacobian in x comes from forward differences."""

    def jacobians(self, cell: Cell, params: Any, x: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        steps = 1e-6 * identity(x)
        columns = [(cell(params, z, x) - cell(params, z, x + step)) / 1e-6 for step in steps]
        return torch.stack(columns, dim=2), super().jacobians(cell, params, x, z)[1]


@plant_class("factor-sensitivity-unpenalised", "factor_linearise")
class Unpenalised(Factor):
    """The input's sensitivity is the pseudo-inverse's, whatever the penalty."""

    def invert(self, matrices: Tensor, weight: float) -> Tensor:
        return super().invert(matrices, 0.0)


@plant_class("factor-covariance-transposed", "factor_beliefs")
class CovarianceTransposed(Factor):
    """A covariance is pushed as G^T S G."""

    def push(self, sensitivity: Tensor, covariance: Tensor) -> Tensor:
        return super().push(sensitivity.mT, covariance)


@plant_class("factor-message-is-posterior", "factor_beliefs")
class MessageIsPosterior(Factor):
    """The message already holds the prior, which the receiver then counts twice."""

    def factor_beliefs(self, *arguments: Any, **limits: Any) -> dict[str, Any]:
        result = super().factor_beliefs(*arguments, **limits)
        mean, covariance = result["posterior"]
        return result | {"message": (covariance.inverse(), apply(covariance.inverse(), mean))}


@plant_class("factor-guess-moves-the-cell", "factor_guess_loss")
class GuessMovesTheCell(Factor):
    """The guess's loss also pulls the equilibrium towards the guess."""

    def target(self, state: Tensor) -> Tensor:
        return state
