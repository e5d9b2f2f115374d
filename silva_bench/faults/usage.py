"""Faults that a test on fresh, small, contiguous leaf tensors does not show."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from silva_bench.faults import plant_class
from silva_bench.faults.plain import Map, Plain, Root, Transition, size

fault = partial(plant_class, function="fixed_point", relative=True)
LARGE, CHUNK = 64, 1024


@fault("mean-residual-of-rows")
class MeanResidual(Plain):
    """In a large batch, stops when the rows' mean residual is small, which leaves a slow row behind."""

    def is_converged(self, residual: Tensor, z: Tensor, tol: float) -> Tensor:
        if len(size(z)) < LARGE:
            return super().is_converged(residual, z, tol)
        return ((size(residual) / size(z)).mean() <= tol).expand(len(z))

    def step(self, past: list[tuple[Tensor, Tensor]], damping: float) -> Tensor:
        return super().step(past if len(past[0][0]) < LARGE else past[-1:], damping)


@fault("last-chunk-without-adjoint")
class LastChunk(Plain):
    """Solves the adjoint in chunks of 1,024 rows, and leaves out the remainder of a larger batch."""

    def adjoint(self, output: Tensor, z: Tensor, cotangent: Tensor, settings: dict[str, Any]) -> Tensor:
        solved = len(z) // CHUNK * CHUNK or len(z)
        return torch.cat([super().adjoint(output, z, cotangent, settings)[:solved], cotangent[solved:]])


@fault("one-norm-for-the-adjoint")
class AdjointBatchNorm(Plain):
    """Measures each row's adjoint residual against the norm of the whole batch."""

    def adjoint_test(self, residual: Tensor, u: Tensor, tol: float) -> Tensor:
        return size(residual) <= tol * u.norm()


@fault("stall-is-convergence")
class Stall(Plain):
    """Accepts a residual below 1e-6 that one more step improves by less than 0.5%."""

    def find_root(self, f: Map, z0: Tensor, **settings: Any) -> Any:
        def stalled(residual: Tensor, z: Tensor, tol: float) -> Tensor:
            following = f(z + residual) - z - residual
            slow = self.is_small(residual, z, 1e-6) & (size(following) > 0.995 * size(residual))
            return self.is_small(residual, z, tol) | slow

        return self.iterate(f, z0, stalled, **settings)


@fault("only-leaves-get-gradients")
class OnlyLeaves(Plain):
    """Looks for its parameters among the leaves, so one that is computed gets no gradient."""

    def attach(self, f: Transition, params: Any, z0: Tensor, z: Tensor, settings: dict[str, Any]) -> Tensor:
        found = tuple(each if each.is_leaf else each.detach() for each in params)
        return super().attach(f, found, z0, z, settings) + 0 * params[0].sum()


@fault("frozen-first-parameter-skips-adjoint")
class FirstParameterDecides(Plain):
    """Asks only the first parameter whether a gradient will be needed."""

    def attach(self, f: Transition, params: Any, z0: Tensor, z: Tensor, settings: dict[str, Any]) -> Tensor:
        return super().attach(f, params, z0, z, settings) if params[0].requires_grad else f(params, z)


@fault("tied-parameters-counted-twice")
class TiedTwice(Plain):
    """Differentiates with respect to the caller's own tensors, so one that is passed twice counts twice."""

    def attach(self, f: Transition, params: Any, z0: Tensor, z: Tensor, settings: dict[str, Any]) -> Tensor:
        def gradients(*arguments: Any) -> list[Any]:
            blocks = self.gradients(f, settings, *arguments)
            pairs = list(zip(params, blocks, strict=True))
            return [sum(block for other, block in pairs if other is each) for each in params]

        return Root.apply(gradients, z, *params)


@fault("cotangent-overwritten")
class CotangentOverwritten(Plain):
    """Keeps the adjoint in the cotangent's memory, which other nodes of the graph may share."""

    def adjoint(self, output: Tensor, z: Tensor, cotangent: Tensor, settings: dict[str, Any]) -> Tensor:
        adjoint = super().adjoint(output, z, cotangent, settings)
        return cotangent.copy_(adjoint) if cotangent.is_contiguous() else adjoint


@fault("strides-ignored")
class StridesIgnored(Plain):
    """Reads the cotangent's memory as if it were contiguous, as a hand-written kernel may."""

    def adjoint(self, output: Tensor, z: Tensor, cotangent: Tensor, settings: dict[str, Any]) -> Tensor:
        order = sorted(range(cotangent.ndim), key=lambda axis: -cotangent.stride()[axis])
        return super().adjoint(output, z, cotangent.permute(order).reshape(cotangent.shape), settings)


@fault("batch-axis-guessed")
class BatchAxisGuessed(Plain):
    """Takes the cotangent's batch axis to be the last one that has the batch's length."""

    def adjoint(self, output: Tensor, z: Tensor, cotangent: Tensor, settings: dict[str, Any]) -> Tensor:
        square = cotangent.shape == (len(z), len(z))
        return super().adjoint(output, z, cotangent.T if square else cotangent, settings)


@fault("loose-in-evaluation")
class LooseInEvaluation(Plain):
    """Solves only to 1e-4 when no gradient is being recorded."""

    def settings(self, solver: str, monitor: Any, **settings: Any) -> dict[str, Any]:
        return super().settings(
            solver, monitor, **settings | ({} if torch.is_grad_enabled() else {"tol": 1e-4})
        )


@fault("root-cached-by-identity")
class CachedByIdentity(Plain):
    """Reuses the last root if it is given the same tensors again, though an optimiser has changed them."""

    last: tuple[Any, Any] = (), None

    def find_root(self, f: Any, z0: Tensor, **settings: Any) -> Any:
        key = [*f.args[-1], z0]
        if list(map(id, key)) != list(map(id, self.last[0])):
            self.last = key, super().find_root(f, z0, **settings)
        return self.last[1]


class LooseByDefault(Plain):
    """Its default tolerance is 1e-5 in either dtype, whatever it says."""

    def fixed_point(self, *arguments: Any, tol: float = 1e-5, max_iter: int = 500) -> Any:  # type: ignore[override]
        return super().fixed_point(*arguments, tol=tol, max_iter=max_iter)


fault("default-tolerance-looser-than-declared", default_tol={"float64": 1e-10, "float32": 1e-5})(
    LooseByDefault
)
