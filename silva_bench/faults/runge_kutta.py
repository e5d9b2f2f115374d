"""A plain, correct implicit Runge-Kutta step on torch, in parts that a fault can replace."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from silva_bench.errors import ConvergenceError
from silva_bench.faults.newton import Newton, Residual, Root
from silva_bench.subjects.dae_signatures import rollout_of
from silva_reference.tableaux import tableau as named_tableau

Field = Callable[..., Tensor]


class Stepper(Newton):
    def dae_step(
        self,
        dynamics: Field,
        constraint: Field | None,
        params: tuple[Tensor, ...],
        y: Tensor,
        z: Tensor,
        time: Tensor,
        step_size: Tensor,
        *,
        tableau: str,
        tol: float,
        max_iter: int,
        time_dependent: bool = False,
        damping: float = 1.0,
        ridge: float = 0.0,
    ) -> dict[str, Any]:
        a, b, c = self.coefficients(tableau, y)
        f, g = partial(dynamics, params), partial(constraint or (lambda params, t, y, z: z), params)
        (batch, n), m = y.shape, z.shape[1]
        stage_times = self.stage_times(time, step_size, c).repeat(batch)

        def evaluate(unknowns: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            ys, zs = unknowns.reshape(len(stage_times), n + m).split([n, m], dim=1)
            slopes, violations = torch.vmap(lambda *point: (f(*point), g(*point)))(stage_times, ys, zs)
            increments = step_size * slopes.reshape(batch, len(b), n)
            defects = ys.reshape(increments.shape) - y[:, None] - a @ increments
            return defects, violations.reshape(batch, len(b), m), y + b @ increments

        solve = partial(self.root, tol=tol, max_iter=max_iter, damping=damping, ridge=ridge)
        start = torch.cat([y, z], dim=1).repeat(1, len(b))
        root = solve(lambda unknowns: torch.cat(evaluate(unknowns)[:2], dim=2).flatten(1), start)
        ys, zs = root.value.reshape(batch, len(b), n + m).split([n, m], dim=2)
        end_y = ys[:, -1] if torch.equal(a[-1], b) else evaluate(root.value)[2]
        at_end = partial(torch.vmap(partial(g, time + step_size)), end_y)
        end = self.endpoint(solve, at_end, zs[:, -1]) if m else root._replace(value=z)
        return self.report(root, end) | {
            "differential": end_y,
            "stage_differential": ys,
            "stage_algebraic": zs,
        }

    def coefficients(self, tableau: str, like: Tensor) -> list[Tensor]:
        return [like.new_tensor(part) for part in vars(named_tableau(tableau)).values()]

    def stage_times(self, time: Tensor, step_size: Tensor, c: Tensor) -> Tensor:
        return time + c * step_size

    def endpoint(self, solve: Callable[..., Root], constraint: Residual, last_stage: Tensor) -> Root:
        return solve(constraint, last_stage)

    def report(self, stages: Root, end: Root) -> dict[str, Any]:
        return {
            "algebraic": end.value,
            "converged": stages.converged & end.converged,
            "residual": stages.residual,
            "iterations": stages.iterations,
        }

    def dae_rollout(self, *arguments: Any, time_dependent: bool = False, **options: Any) -> dict[str, Any]:
        return rollout_of(self.dae_step)(*arguments, **options)


class KrylovStepper(Stepper):
    """Adds the choice of SciPy's GMRES, on products from autograd."""

    matrix_free = False

    def krylov_step(self, *arguments: Any, linear_solver: str, **options: Any) -> dict[str, Any]:
        self.matrix_free = linear_solver == "gmres"
        return self.dae_step(*arguments, **options)

    def inverse(self, residual: Residual, point: Tensor, ridge: float = 0.0) -> Residual:
        if not self.matrix_free:
            return super().inverse(residual, point, ridge)
        with torch.enable_grad():
            point, dummy = (
                each.requires_grad_() for each in (point.detach().clone(), torch.zeros_like(point))
            )
            value = residual(point)
            (pulled,) = torch.autograd.grad(value, point, dummy, create_graph=True)

        def forward(vector: Tensor) -> Tensor:
            return torch.autograd.grad(pulled, dummy, vector, retain_graph=True)[0]

        def backward(vector: Tensor) -> Tensor:
            return torch.autograd.grad(value, point, vector, retain_graph=True)[0]

        return partial(KrylovSolve.apply, *self.products(forward, backward))

    def products(self, forward: Residual, backward: Residual) -> tuple[Residual, Residual]:
        return forward, backward


class KrylovSolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, product: Residual, transposed: Residual, target: Tensor) -> Tensor:
        from scipy.sparse.linalg import LinearOperator, gmres

        ctx.products = transposed, product
        flat, tol = target.numpy(force=True).ravel(), 100 * torch.finfo(target.dtype).eps
        if not target.isfinite().all():
            raise ConvergenceError("the right-hand side is not finite")

        def matvec(vector: Any) -> Any:
            return product(target.new_tensor(vector).reshape(target.shape)).numpy(force=True).ravel()

        operator = LinearOperator((flat.size, flat.size), matvec, dtype=flat.dtype)
        return target.new_tensor(gmres(operator, flat, rtol=tol, restart=30, maxiter=3)[0]).reshape(
            target.shape
        )

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> Any:
        return None, None, KrylovSolve.apply(*ctx.products, cotangent)
