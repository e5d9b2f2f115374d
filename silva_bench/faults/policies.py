"""Faults in approximate gradients."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from silva_bench.faults import control, plant_class
from silva_bench.faults.newton import identity
from silva_bench.faults.plain import Plain, Root, Transition, rows
from silva_bench.subjects.modes import APPROXIMATE_GRADIENT


def _in_modes(*policies: str) -> dict[str, Any]:
    return {"relative": True, "modes": {"fixed_point": {policy: {"backward": policy} for policy in policies}}}


def fault(name: str, policy: str) -> Any:
    return plant_class(name, "fixed_point", **_in_modes(policy))


class Policies(Plain):
    """Each policy by its definition; SHINE's inverse is that of a dense Broyden solve."""

    def fixed_point(  # type: ignore[override]
        self,
        f: Transition,
        params: tuple[Tensor, ...],
        z0: Tensor,
        *,
        tol: float,
        max_iter: int,
        backward: str,
        terms: int = 5,
        steps: int = 5,
        tau: float = 0.5,
        refine_steps: int = 0,
    ) -> Any:
        if backward == "unrolled":
            return self.unroll(partial(f, params), z0, max_iter), False
        if backward == "shine":
            with torch.no_grad():
                z, converged, inverse = self.broyden(partial(f, params), z0, tol, max_iter)
            settings = {"inverse": inverse, "refine_steps": refine_steps}
            return Root.apply(partial(self.gradients, f, settings), z, *params), converged
        terms, tau = {"jfb": (1, 1.0), "neumann": (terms, 1.0), "phantom": (steps, tau)}[backward]
        return super().fixed_point(f, params, z0, tol=tol, max_iter=max_iter, terms=terms, tau=tau)

    def unroll(self, f: Any, z: Tensor, steps: int) -> Tensor:
        for _ in range(steps):
            z = f(z)
        return z

    def broyden(self, f: Any, z: Tensor, tol: float, max_iter: int) -> tuple[Tensor, Tensor, Tensor]:
        inverse = identity(rows(z)).repeat(len(rows(z)), 1, 1)
        residual = rows(z - f(z))
        for _ in range(max_iter):
            done = self.is_small(residual, z, tol)
            if done.all() or not residual.isfinite().all():
                break
            step = -(inverse @ residual[..., None]) * ~done[:, None, None]
            z = z + step.reshape(z.shape)
            previous, residual = residual, rows(z - f(z))
            change = (residual - previous)[..., None]
            update = (step - inverse @ change) @ change.mT / (change.mT @ change)
            informative = change.norm(dim=1, keepdim=True) > 1e-6 * step.norm(dim=1, keepdim=True)
            inverse = inverse + torch.where(informative, update, 0)
        return z, self.is_small(residual, z, tol), inverse

    def adjoint(self, output: Tensor, z: Tensor, cotangent: Tensor, settings: dict[str, Any]) -> Tensor:
        transposed = self.transposed(output, z)
        if "inverse" in settings:
            return self.shine(transposed, cotangent, settings["inverse"], settings["refine_steps"])
        return self.series(transposed, cotangent, settings["terms"], settings["tau"])

    def series(self, transposed: Any, cotangent: Tensor, terms: int, tau: float) -> Tensor:
        total = term = cotangent
        for _ in range(terms - 1):
            term = (1 - tau) * term + tau * transposed(term)
            total = total + term
        return tau * total

    def shine(self, transposed: Any, cotangent: Tensor, inverse: Tensor, refine_steps: int) -> Tensor:
        u = (inverse.mT @ rows(cotangent)[..., None]).reshape(cotangent.shape)
        for _ in range(refine_steps):
            u = self.refine(transposed, cotangent, u)
        return u

    def refine(self, transposed: Any, cotangent: Tensor, u: Tensor) -> Tensor:
        return cotangent + transposed(u)


control(
    "plain-policies",
    fixed_point=Policies().fixed_point,
    **_in_modes("jfb", "neumann", "phantom", "unrolled", "shine"),
)


@fault("jfb-two-steps", "jfb")
class JfbTwoSteps(Policies):
    """Applies f twice with gradients on."""

    def series(self, transposed: Any, cotangent: Tensor, terms: int, tau: float) -> Tensor:
        return super().series(transposed, cotangent, 2, tau)


@fault("neumann-off-by-one", "neumann")
class NeumannOffByOne(Policies):
    """Sums one term too few."""

    def series(self, transposed: Any, cotangent: Tensor, terms: int, tau: float) -> Tensor:
        return super().series(transposed, cotangent, terms - 1, tau)


@fault("phantom-unscaled", "phantom")
class PhantomUnscaled(Policies):
    """Leaves out the leading factor tau."""

    def series(self, transposed: Any, cotangent: Tensor, terms: int, tau: float) -> Tensor:
        return super().series(transposed, cotangent, terms, tau) / tau


@fault("unrolled-truncated", "unrolled")
class UnrolledTruncated(Policies):
    """Differentiates only the last five steps."""

    def unroll(self, f: Any, z: Tensor, steps: int) -> Tensor:
        return super().unroll(f, super().unroll(f, z, steps - 5).detach(), min(steps, 5))


@fault("unrolled-damping-ignored", "unrolled")
class UnrolledUndamped(Policies):
    """Accepts `damping`, and unrolls plain steps all the same."""

    def fixed_point(self, *arguments: Any, damping: float = 1.0, **options: Any) -> Any:  # type: ignore[override]
        return super().fixed_point(*arguments, **options)


@fault("shine-untransposed", "shine")
class ShineUntransposed(Policies):
    """Applies Broyden's inverse without transposing it."""

    def shine(self, transposed: Any, cotangent: Tensor, inverse: Tensor, refine_steps: int) -> Tensor:
        return super().shine(transposed, cotangent, inverse.mT, refine_steps)


@fault("shine-stale", "shine")
class ShineStale(Policies):
    """Keeps the inverse on the layer, so the backward pass uses that of the latest solve."""

    def broyden(self, f: Any, z: Tensor, tol: float, max_iter: int) -> tuple[Tensor, Tensor, Tensor]:
        z, converged, self.inverse = super().broyden(f, z, tol, max_iter)
        return z, converged, self.inverse

    def shine(self, transposed: Any, cotangent: Tensor, inverse: Tensor, refine_steps: int) -> Tensor:
        return super().shine(transposed, cotangent, self.inverse, refine_steps)


@fault("shine-refines-away", "shine")
class ShineRefinesAway(Policies):
    """Subtracts the residual in refinement where it should add it."""

    def refine(self, transposed: Any, cotangent: Tensor, u: Tensor) -> Tensor:
        return 2 * u - super().refine(transposed, cotangent, u)


@plant_class("approximate-gradient-is-zero", "fixed_point", traits=[APPROXIMATE_GRADIENT])
class ZeroGradient(Plain):
    """Declares an approximate gradient, and has none at all."""

    def adjoint(self, output: Tensor, z: Tensor, cotangent: Tensor, settings: dict[str, Any]) -> Tensor:
        return 0 * cotangent
