"""One fixed-point problem, put to the subject and to the reference."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from silva_bench.checks.answers import AMPLE, Answer, backward, claimed, forward
from silva_bench.checks.trial import Trial
from silva_bench.records import Record
from silva_problems.fixed_points import Params, Transition, mixed_map
from silva_problems.registry import numpy_namespace
from silva_reference.fixed_points import Equilibrium


class Posed:
    def __init__(
        self, trial: Trial, params: Params, z0: np.ndarray, transition: Transition = mixed_map
    ) -> None:
        self.trial, self.transition, self.names = trial, transition, list(params)
        self.params, self.z0 = trial.rounded((tuple(params.values()), z0))
        self.f = partial(transition, numpy_namespace())
        self.cotangent = trial.rounded(trial.rng.normal(size=self.z0.shape))

    @classmethod
    def from_problem(cls, trial: Trial) -> "Posed":
        params, z0 = trial.problem.draw(trial.rng)
        return cls(trial, params, z0, trial.problem.transition)

    @cached_property
    def reference(self) -> Equilibrium:
        return Equilibrium(self.f, self.params, self.z0)

    def start_at_root(self) -> "Posed":
        self.z0 = self.trial.rounded(self.reference.z)
        return self

    def run(self, program: Any, *inputs: Any, **settings: Any) -> Any:
        settings = {"equation": self.transition, "tol": self.trial.tol, "max_iter": AMPLE} | settings
        return self.trial.run(program, self.params, self.z0, *inputs, **settings)

    def solve(self, **settings: Any) -> Answer:
        # Compiling the gradient with the value saves a second compilation for the checks of gradients.
        if self.trial.subject.compiles and not settings:
            return self.differentiate()
        return claimed(self.run(forward, **settings))

    def differentiate(self, **settings: Any) -> Answer:
        return claimed(self.run(backward, self.cotangent, **settings))

    def bound(self, order: int = 0, tol: float | None = None) -> float:
        return self.trial.bound(self.reference.condition, order, state=self.reference.z, tol=tol)

    def named(self, blocks: Any) -> dict[str, Any]:
        return dict(zip(self.names, blocks, strict=True))

    def gradient_from(self, adjoint: np.ndarray) -> Params:
        return self.named(self.reference.pull_back(adjoint))

    def judge_value(self, quantity: str, answer: Answer, tol: float | None = None) -> Record:
        width = self.z0.shape[-1]
        return self.trial.compare(
            quantity, answer["z"], self.reference.z, self.bound(tol=tol), by_row=True, width=width
        )

    def judge_gradient(
        self,
        quantity: str,
        answer: Answer,
        adjoint: np.ndarray | None = None,
        expected: Params | None = None,
        **fields: Any,
    ) -> Iterator[Record]:
        """Against the exact gradient, unless a policy's own adjoint or gradient is given."""
        exact = self.reference.adjoint(self.cotangent)

        def suspects() -> dict[str, Params]:
            return {
                "equals the JFB gradient": self.gradient_from(self.cotangent),
                "transpose missing": self.gradient_from(self.reference.untransposed_adjoint(self.cotangent)),
                "equals the implicit gradient": self.gradient_from(exact),
            }

        observed = self.named(answer["gradients"])
        adjoint = exact if adjoint is None else adjoint
        expected = expected or self.gradient_from(adjoint)
        fields["width"] = self.z0.shape[-1]
        sizes = self.named(self.reference.uncancelled_sizes(adjoint))
        return self.trial.compare_blocks(
            quantity, observed, expected, self.bound(1), suspects, sizes, **fields
        )
