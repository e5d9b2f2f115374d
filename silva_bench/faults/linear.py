"""Faults in restarted GMRES and its gradient."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from silva_bench.errors import ConvergenceError
from silva_bench.faults import control, plant_class
from silva_bench.faults.plain import Map, Root, Transition

fault = partial(plant_class, function="linear_solve", relative=True)


def transpose(linear: Map, like: Tensor) -> Map:
    return lambda u: torch.autograd.functional.vjp(linear, like, u)[1]


class Gmres:
    def linear_solve(
        self,
        matvec: Transition,
        params: tuple[Tensor, ...],
        b: Tensor,
        *,
        tol: float,
        max_iter: int,
        restart: int = 30,
        preconditioner: Map = torch.clone,
    ) -> tuple[Tensor, bool, dict[str, Any]]:
        solve = partial(self.solve, tol=tol, max_iter=max_iter, restart=restart)
        with torch.no_grad():
            x, converged, residual = solve(partial(matvec, params), b, preconditioner)
        gradients = partial(self.gradients, matvec, solve, preconditioner)
        return Root.apply(gradients, x, b, *params), converged, {"residual": residual}

    def solve(
        self, matvec: Map, b: Tensor, preconditioner: Map, *, tol: float, max_iter: int, restart: int
    ) -> tuple[Tensor, bool, Tensor]:
        x, residual, spent = torch.zeros_like(b), b, 0
        while spent < max_iter and not self.is_solved(residual, b, tol) and residual.isfinite().all():
            steps = min(restart, max_iter - spent, len(b))
            x = self.restarted(x, self.cycle(matvec, residual, preconditioner, steps))
            previous, residual, spent = residual, b - matvec(x), spent + steps
            if residual.norm() >= previous.norm():
                return x, self.stagnated(), residual.norm()
        return x, self.is_solved(residual, b, tol), residual.norm()

    def cycle(self, matvec: Map, residual: Tensor, preconditioner: Map, steps: int) -> Tensor:
        basis = (residual / residual.norm())[:, None]
        for _ in range(steps - 1):
            vector = matvec(preconditioner(basis[:, -1]))
            basis = torch.linalg.qr(torch.cat([basis, vector[:, None]], 1)).Q
        directions = torch.stack([preconditioner(column) for column in basis.T], 1)
        images = torch.stack([matvec(column) for column in directions.T], 1)
        return directions @ (torch.linalg.pinv(images) @ residual)

    def restarted(self, x: Tensor, correction: Tensor) -> Tensor:
        return x + correction

    def is_solved(self, residual: Tensor, b: Tensor, tol: float) -> bool:
        return bool(residual.norm() <= tol * b.norm())

    def stagnated(self) -> bool:
        return False

    def adjoint_operators(self, matvec: Map, preconditioner: Map, like: Tensor) -> tuple[Map, Map]:
        return transpose(matvec, like), transpose(preconditioner, like)

    def gradients(
        self,
        matvec: Transition,
        solve: Callable[..., Any],
        preconditioner: Map,
        inputs: Any,
        x: Tensor,
        cotangent: Tensor,
    ) -> tuple[Tensor, ...]:
        params = tuple(each.detach() for each in inputs[1:])
        operator, preconditioner = self.adjoint_operators(partial(matvec, params), preconditioner, x)
        adjoint, converged, _ = solve(operator, cotangent, preconditioner)
        if not converged:
            raise ConvergenceError("the adjoint solve did not converge")
        return adjoint, *torch.autograd.functional.vjp(lambda *params: matvec(params, x), params, -adjoint)[1]


control("plain-gmres", linear_solve=Gmres().linear_solve, relative=True)


@fault("stagnation-is-success")
class Stagnation(Gmres):
    """Takes a cycle that makes no progress for convergence."""

    def stagnated(self) -> bool:
        return True


@fault("restart-loses-progress")
class RestartLosesProgress(Gmres):
    """Returns the last cycle's correction without the sum of the earlier ones."""

    def restarted(self, x: Tensor, correction: Tensor) -> Tensor:
        return correction


@fault("absolute-linear-tolerance")
class AbsoluteLinearTolerance(Gmres):
    """Asks for an absolute residual, which a large right-hand side can never reach."""

    def is_solved(self, residual: Tensor, b: Tensor, tol: float) -> bool:
        return bool(residual.norm() <= tol)


@fault("linear-status-dropped")
class StatusDropped(Gmres):
    """Drops the solver's status and reports the tolerance as its residual."""

    def solve(self, matvec: Map, b: Tensor, preconditioner: Map, **settings: Any) -> Any:  # type: ignore[override]
        return super().solve(matvec, b, preconditioner, **settings)[0], True, settings["tol"] * b.norm()


@fault("operator-untransposed")
class OperatorUntransposed(Gmres):
    """Assumes a symmetric matrix in the backward pass."""

    def adjoint_operators(self, matvec: Map, preconditioner: Map, like: Tensor) -> tuple[Map, Map]:
        return matvec, preconditioner


@fault("preconditioner-untransposed")
class PreconditionerUntransposed(Gmres):
    """Transposes the operator for the backward pass, but not the preconditioner."""

    def adjoint_operators(self, matvec: Map, preconditioner: Map, like: Tensor) -> tuple[Map, Map]:
        return transpose(matvec, like), preconditioner


@fault("basis-for-the-whole-budget")
class BasisForTheBudget(Gmres):
    """Sets aside a Krylov vector for every iteration that it is allowed."""

    def solve(self, matvec: Map, b: Tensor, preconditioner: Map, **settings: Any) -> Any:  # type: ignore[override]
        basis = b.new_zeros(settings["max_iter"], len(b))
        return super().solve(matvec, b + basis[0], preconditioner, **settings)


@fault("inverse-held-constant")
class InverseHeldConstant(Gmres):
    """Attaches the gradient by a Newton step with a constant inverse, which is right to first order only."""

    def linear_solve(self, matvec: Transition, params: Any, b: Tensor, **settings: Any) -> Any:  # type: ignore[override]
        x, converged, report = super().linear_solve(matvec, params, b, **settings)
        inverse = torch.linalg.pinv(torch.func.jacfwd(partial(matvec, params))(x.detach()).detach())
        return x.detach() + inverse @ (b - matvec(params, x.detach())), converged, report
