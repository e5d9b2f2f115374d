"""The ideal equilibrium model on torch: the user's own code, with each transition at its exact root."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from silva_bench.frameworks.models.adjoints import SeenBackward, classify_backward
from silva_bench.frameworks.models.base import Blocks, Cause, IdealModel
from silva_bench.frameworks.models.roots import growth_rate
from silva_bench.frameworks.models.torch_adjoint import AdjointWatch
from silva_bench.frameworks.models.torch_calls import FoundTransition
from silva_bench.frameworks.models.torch_float64 import Float64Mode, without_modes
from silva_bench.frameworks.models.torch_roots import Report, RootEvaluation, flattened


class PromotableLoss(Protocol):
    blocks: Blocks
    differentiates: bool

    def promoted(self, blocks: Blocks) -> AbstractContextManager[Float64Mode]: ...
    def term(self, name: str, mode: Float64Mode) -> Any: ...
    def pull_back(self, term: Any, mode: Float64Mode) -> Blocks: ...


class TorchIdeal(IdealModel):
    """`watch(mode, report)` is a context in which each application of one of `transitions` is reported."""

    def __init__(
        self,
        model: PromotableLoss,
        term: str,
        transitions: Sequence[FoundTransition],
        watch: Callable[[Float64Mode, Report], AbstractContextManager[None]],
        tol: float,
    ) -> None:
        self._model, self._term, self._watch, self._tol = model, term, watch, tol
        self.residual = max(found.transition.residual for found in transitions)
        self._roots: list[np.ndarray] = []
        self._guesses: list[list[np.ndarray]] = []
        self._products: list[list[np.ndarray]] = []
        self._tests_convergence = False
        self.value(model.blocks)
        if not self._roots:
            raise LookupError("the transition was not called again")

    @contextmanager
    def _evaluated(
        self, blocks: Blocks, prepare: Callable[[RootEvaluation], None] | None = None
    ) -> Iterator[tuple[RootEvaluation, Any]]:
        with self._model.promoted(blocks) as mode:
            at_point = all(np.array_equal(block, self._model.blocks[name]) for name, block in blocks.items())
            evaluation = RootEvaluation(
                mode, self._tol, [[root] for root in self._roots] if at_point else self._guesses
            )
            if prepare:
                prepare(evaluation)
            with self._watch(mode, evaluation.substitute):
                term = self._model.term(self._term, mode)
            with without_modes():
                roots = [flattened(solve.root) for solve in evaluation.solves]
                evaluation.differentiating(term)
            self._roots = self._roots or roots
            # A central difference next takes the opposite step, which moves the root the opposite way.
            self._guesses = [[2 * base - root, base] for base, root in zip(self._roots, roots, strict=True)]
            yield evaluation, term

    def value(self, blocks: Blocks) -> float:
        with self._evaluated(blocks) as (_, term):
            return float(term.detach() if isinstance(term, Tensor) else term)

    def _rerouted(self) -> AbstractContextManager[tuple[RootEvaluation, Any]]:
        return self._evaluated(self._model.blocks, lambda it: it.reroute(self._model.differentiates))

    def gradient(self) -> Blocks:
        with self._rerouted() as (evaluation, term):
            evaluation.mode.intercept = None
            self._exact = self._model.pull_back(term, evaluation.mode)
        return self._exact

    def gradient_at_root(self) -> Blocks:
        watch = AdjointWatch()
        with self._evaluated(self._model.blocks, watch.attach) as (evaluation, term):
            gradient = self._model.pull_back(term, evaluation.mode)
        self._products = [watch.products(solve) for solve in evaluation.solves]
        self._tests_convergence = watch.tests_convergence
        return gradient

    def backward_cause(self, at_root: Blocks, confirmed: bool) -> Cause:
        if not confirmed:
            return Cause.FAULT
        with self._evaluated(self._model.blocks, AdjointWatch(zero_products=True).attach) as (
            evaluation,
            term,
        ):
            zeroed = self._model.pull_back(term, evaluation.mode) if any(self._products) else at_root
        with self._rerouted() as (evaluation, term):
            evaluation.mode.intercept = None

            def with_series(lengths: Sequence[int | None], damping: float) -> Blocks:
                for solve, length in zip(evaluation.solves, lengths, strict=True):
                    solve.series = (length, damping) if length else None
                return self._model.pull_back(term, evaluation.mode)

            recorded = [solve.found.transition.recorded_steps for solve in evaluation.solves]
            backward = SeenBackward(at_root, recorded, self._products, self._tests_convergence, zeroed)
            return classify_backward(backward, self._exact, with_series)

    def is_stable(self) -> bool:
        with self._rerouted() as (evaluation, _), without_modes():
            for solve in evaluation.solves:
                evaluation.connect(solve)
                size, damping = len(flattened(solve.root)), solve.found.transition.damping
                if growth_rate(solve.transposed_jacobian, size, damping) > 1:
                    return False
        return True
