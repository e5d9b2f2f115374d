"""Faults in solving for a root and in its exact gradient."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from silva_bench.faults import control, plant_class
from silva_bench.faults.newton import identity
from silva_bench.faults.plain import Map, Plain, Root, rows, size
from silva_bench.subjects.modes import ACCELERATED, MATRIX_FREE, ONE_EVALUATION, USES_HISTORY, Mode

TRAITS = (ACCELERATED, MATRIX_FREE, USES_HISTORY, ONE_EVALUATION)
MODES = {"fixed_point": {"matrix-free": Mode({"solver": "anderson"}, traits=TRAITS)}}
fault = partial(plant_class, function="fixed_point", relative=True, modes=MODES)
control("plain-anderson", fixed_point=Plain().fixed_point, relative=True, modes=MODES)


@fault("success-after-budget")
class SuccessAfterBudget(Plain):
    """Reports success when the iterations run out."""

    def find_root(self, f: Map, z0: Tensor, **settings: Any) -> Any:
        z, converged, report = super().find_root(f, z0, **settings)
        return z, converged | (report["iterations"] == settings["max_iter"]), report


@fault("small-step-is-convergence")
class SmallStep(Plain):
    """Tests the damped step, not the residual."""

    def find_root(self, f: Map, z0: Tensor, **settings: Any) -> Any:
        return self.iterate(
            f, z0, lambda r, z, tol: self.is_small(settings["damping"] * r, z, tol), **settings
        )


@fault("nan-is-converged")
class NanConverged(Plain):
    """Stops when the residual is not above the tolerance, which NaN never is."""

    def is_converged(self, residual: Tensor, z: Tensor, tol: float) -> Tensor:
        return ~(size(residual) > tol * size(z))


@fault("nan-burns-budget")
class NanBurnsBudget(Plain):
    """Replaces NaN by a large number and iterates on."""

    def find_root(self, f: Map, z0: Tensor, **settings: Any) -> Any:
        return super().find_root(lambda z: torch.where((value := f(z)).isnan(), z + 1, value), z0, **settings)


@fault("failure-path-crashes")
class FailurePathCrashes(Plain):
    """Builds its error message from a report entry that does not exist."""

    def find_root(self, f: Map, z0: Tensor, **settings: Any) -> Any:
        z, converged, report = super().find_root(f, z0, **settings)
        if not converged.all():
            raise RuntimeError(f"no convergence after {report['steps']} steps")
        return z, converged, report


@fault("zero-root-never-converges")
class ZeroRoot(Plain):
    """Divides the residual by |z|, which is 0 / 0 at a zero root."""

    def is_converged(self, residual: Tensor, z: Tensor, tol: float) -> Tensor:
        return size(residual) / size(z) <= tol


@fault("stale-residual")
class StaleResidual(Plain):
    """Reports the residual of the iterate before the one returned."""

    def find_root(self, f: Map, z0: Tensor, **settings: Any) -> Any:
        sizes = []

        def watched(z: Tensor) -> Tensor:
            sizes.append(size((value := f(z)) - z))
            return value

        z, converged, report = super().find_root(watched, z0, **settings)
        return z, converged, report | {"residual": sizes[-2:][0]}


@fault("budget-reported-as-iterations")
class BudgetAsIterations(Plain):
    """Reports `max_iter` as the number of iterations taken."""

    def find_root(self, f: Map, z0: Tensor, **settings: Any) -> Any:
        z, converged, report = super().find_root(f, z0, **settings)
        return z, converged, report | {"iterations": settings["max_iter"]}


class Overriding(Plain):
    overrides: dict[str, Any]

    def settings(self, solver: str, monitor: Any, **settings: Any) -> dict[str, Any]:
        return super().settings(solver, monitor, **settings | self.overrides)


@fault("tolerance-ignored")
class ToleranceIgnored(Overriding):
    """Always solves to 1e-5."""

    overrides = {"tol": 1e-5}


@fault("history-ignored")
class HistoryIgnored(Overriding):
    """Never passes `history` on."""

    overrides = {"history": 7}


@fault("misspelling-swallowed")
class MisspellingSwallowed(Plain):
    """Falls back to the default for a solver name that it does not know."""

    def settings(self, solver: str, monitor: Any, **settings: Any) -> dict[str, Any]:
        return settings


@fault("monitor-changes-run")
class MonitorChangesRun(Plain):
    """Caps the accuracy while monitored, to keep the log short."""

    def settings(self, solver: str, monitor: Any, **settings: Any) -> dict[str, Any]:
        return super().settings(solver, monitor, **settings | ({"tol": 1e-6} if monitor else {}))


@fault("absolute-ridge")
class AbsoluteRidge(Plain):
    """Adds a fixed ridge to Anderson's normal equations, which turns acceleration off for small residuals."""

    def weights(self, changes: Tensor, residual: Tensor) -> Tensor:
        ridge = 1e-4 * identity(changes).expand(len(changes), -1, -1)
        return super().weights(torch.cat([changes, ridge], 1), torch.cat([residual, 0 * ridge[..., :1]], 1))


@fault("absolute-tolerance")
class AbsoluteTolerance(Plain):
    """Promises a relative tolerance, but adds 1 to |z| to avoid dividing by zero."""

    def is_converged(self, residual: Tensor, z: Tensor, tol: float) -> Tensor:
        return size(residual) <= tol * (1 + size(z))


@fault("one-norm-for-the-batch")
class BatchNorm(Plain):
    """Measures each row's residual against the norm of the whole batch."""

    def is_converged(self, residual: Tensor, z: Tensor, tol: float) -> Tensor:
        return size(residual) <= tol * z.norm()


@fault("single-precision-inside")
class SinglePrecision(Plain):
    """Stores the root in a float32 buffer."""

    def find_root(self, f: Map, z0: Tensor, **settings: Any) -> Any:
        z, converged, report = super().find_root(f, z0, **settings)
        return z.float().to(z.dtype), converged, report


@fault("start-overwritten")
class StartOverwritten(Plain):
    """Writes the root into the caller's start."""

    def find_root(self, f: Map, z0: Tensor, **settings: Any) -> Any:
        z, converged, report = super().find_root(f, z0, **settings)
        z0.data.copy_(z)
        return z, converged, report


@fault("unit-axes-squeezed")
class Squeezed(Plain):
    """Squeezes its result, so a (1, 1) state comes back as a scalar."""

    def attach(self, *arguments: Any) -> Tensor:
        return super().attach(*arguments).squeeze()


@fault("random-map-frozen")
class RandomMapFrozen(Plain):
    """Reseeds before each call of f, so it solves one random draw of the map without saying so."""

    def find_root(self, f: Map, z0: Tensor, **settings: Any) -> Any:
        def reseeded(z: Tensor) -> Tensor:
            (torch.cuda if z.is_cuda else torch.default_generator).manual_seed(0)
            return f(z)

        return super().find_root(reseeded, z0, **settings)


@fault("missing-transpose")
class MissingTranspose(Plain):
    """Solves the adjoint equation with J in place of its transpose."""

    def transposed(self, output: Tensor, z: Tensor) -> Map:
        with torch.enable_grad():
            probe = torch.zeros_like(output, requires_grad=True)
            (pulled,) = torch.autograd.grad(output, z, probe, create_graph=True)
        return super().transposed(pulled, probe)


@fault("undeclared-jfb")
class UndeclaredJfb(Plain):
    """Claims an exact gradient but skips the adjoint solve."""

    def adjoint(self, output: Tensor, z: Tensor, cotangent: Tensor, settings: dict[str, Any]) -> Tensor:
        return cotangent


@fault("adjoint-fails-silently")
class SilentAdjoint(Plain):
    """Uses the last iterate of an adjoint solve that did not converge."""

    def adjoint_failed(self, u: Tensor) -> Tensor:
        return u


@fault("absolute-adjoint-tolerance")
class AbsoluteAdjoint(Plain):
    """Stops the adjoint solve at an absolute residual, so a small loss gets a wrong gradient."""

    def adjoint_test(self, residual: Tensor, u: Tensor, tol: float) -> Tensor:
        return size(residual) <= tol * size(u).clamp(min=1)


@fault("damping-in-gradient")
class DampingInGradient(Plain):
    """Pulls the adjoint back through the damped step, which scales the gradient by the damping."""

    def adjoint(self, output: Tensor, z: Tensor, cotangent: Tensor, settings: dict[str, Any]) -> Tensor:
        return settings["damping"] * super().adjoint(output, z, cotangent, settings)


@fault("ridge-in-gradient")
class RidgeInGradient(Plain):
    """Regularises the adjoint equation by 1e-4, which leaves the gradient 0.01% off."""

    def transposed(self, output: Tensor, z: Tensor) -> Map:
        exact = super().transposed(output, z)
        return lambda u: exact(u) - 1e-4 * u


@fault("wide-states-truncated")
class WideStates(Plain):
    """Loosens the adjoint solve for states wider than 128, to save time."""

    def adjoint_test(self, residual: Tensor, u: Tensor, tol: float) -> Tensor:
        return self.is_small(residual, u, 1e-4 if rows(u).shape[1] > 128 else tol)


@fault("start-leaks")
class StartLeaks(Plain):
    """Returns the start plus a correction, so the start gets a gradient too."""

    def attach(self, f: Any, params: Any, z0: Tensor, z: Tensor, settings: dict[str, Any]) -> Tensor:
        return z0 + (super().attach(f, params, z0, z, settings) - z0.detach())


@fault("early-return-without-adjoint")
class EarlyReturn(Plain):
    """Returns f(z0) at once if the start is already a root, before the adjoint is attached."""

    def attach(self, f: Any, params: Any, z0: Tensor, z: Tensor, settings: dict[str, Any]) -> Tensor:
        return f(params, z) if torch.equal(z, z0) else super().attach(f, params, z0, z, settings)


@fault("captured-tensors-lost")
class CapturedLost(Plain):
    """Sends a gradient to the layer's weights only, not to the input that f captures."""

    def attach(self, f: Any, params: Any, z0: Tensor, z: Tensor, settings: dict[str, Any]) -> Tensor:
        declared = tuple(each if each.shape != z.shape else each.detach() for each in params)
        return super().attach(f, declared, z0, z, settings)


@plant_class(
    "no-adjoint-in-evaluation",
    "fixed_point",
    relative=True,
    modes={"fixed_point": {"train": {}, "eval": {"training": False}}},
)
class NoAdjointInEvaluation(Plain):
    """Attaches the adjoint only in training mode."""

    def attach(self, f: Any, params: Any, z0: Tensor, z: Tensor, settings: dict[str, Any]) -> Tensor:
        return super().attach(f, params, z0, z, settings) if settings.get("training", True) else f(params, z)


@fault("adjoint-hook-runs-once")
class HookRunsOnce(Plain):
    """Removes its hook on first use, so a second backward pass skips the adjoint solve."""

    def adjoint(self, output: Tensor, z: Tensor, cotangent: Tensor, settings: dict[str, Any]) -> Tensor:
        if "used" in settings:
            return cotangent
        adjoint = super().adjoint(output, z, cotangent, settings)
        settings["used"] = True
        return adjoint


@fault("singular-adjoint-zeroed")
class SingularAdjoint(Plain):
    """Falls back to a zero gradient when the adjoint equation has no solution."""

    def adjoint_failed(self, u: Tensor) -> Tensor:
        return torch.zeros_like(u)


class UnguardedRoot(Root):
    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> Any:
        z, *params = ctx.saved_tensors
        with torch.no_grad():
            return None, None, *ctx.gradients(tuple(params), z, cotangent)


@fault("gradient-without-graph")
class GradientWithoutGraph(Plain):
    """Its backward pass records no graph, and is not marked `once_differentiable`."""

    def attach(self, f: Any, params: Any, z0: Tensor, z: Tensor, settings: dict[str, Any]) -> Tensor:
        return UnguardedRoot.apply(partial(self.gradients, f, settings), z, *params)


@fault("frozen-jacobian")
class FrozenJacobian(Plain):
    """Corrects a detached root with a frozen Jacobian, which is right to first order only."""

    def attach(self, f: Any, params: Any, z0: Tensor, z: Tensor, settings: dict[str, Any]) -> Tensor:
        output = f(params, z)
        if output.requires_grad:
            output.register_hook(lambda cotangent: self.hook(f, params, z, cotangent, settings))
        return z + (output - output.detach())

    def hook(self, f: Any, params: Any, z: Tensor, cotangent: Tensor, settings: dict[str, Any]) -> Tensor:
        with torch.enable_grad():
            output = f(tuple(each.detach() for each in params), at := z.detach().requires_grad_())
        with torch.no_grad():
            correction = self.adjoint(output, at, cotangent, settings) - cotangent
        return cotangent + correction


@fault("tangent-of-one-step")
class TangentOfOneStep(Plain):
    """In forward mode, gives the tangent of a single application of f."""

    def attach(self, f: Any, params: Any, z0: Tensor, z: Tensor, settings: dict[str, Any]) -> Tensor:
        if forward_ad.unpack_dual(params[0]).tangent is not None:
            return f(params, z.detach())
        return super().attach(f, params, z0, z, settings)


@fault("iterates-kept")
class IteratesKept(Plain):
    """Keeps every iterate for a convergence plot."""

    def find_root(self, f: Map, z0: Tensor, **settings: Any) -> Any:
        trace = []

        def traced(z: Tensor) -> Tensor:
            trace.append((z, value := f(z)))
            return value

        return super().find_root(traced, z0, **settings)


@fault("buffer-sized-by-cap")
class BufferSizedByCap(Plain):
    """Allocates its history for `max_iter` iterates."""

    def find_root(self, f: Map, z0: Tensor, **settings: Any) -> Any:
        buffer = z0.new_empty(settings["max_iter"] + 1, *z0.shape)
        return super().find_root(f, buffer[0].copy_(z0), **settings)


@fault("hidden-dense-jacobian")
class HiddenDenseJacobian(Plain):
    """Calls itself matrix-free, but builds the Jacobian for the adjoint."""

    def transposed(self, output: Tensor, z: Tensor) -> Map:
        units = identity(z.flatten()).reshape(-1, *z.shape)
        (jacobian,) = torch.autograd.grad(output, z, units, retain_graph=True, is_grads_batched=True)
        return lambda u: torch.tensordot(u.flatten(), jacobian, 1)


@fault("warm-starts-leak")
class WarmStartsLeak(Plain):
    """Caches every root as a warm start and never evicts one."""

    roots: list[Tensor] = []

    def attach(self, f: Any, params: Any, z0: Tensor, z: Tensor, settings: dict[str, Any]) -> Tensor:
        self.roots.append(z)
        return super().attach(f, params, z0, z, settings)
