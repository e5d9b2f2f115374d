"""A fixed-point problem, whose reference solves each row on its own."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from silva_bench.checks.answers import AMPLE, call_solver
from silva_bench.checks.context import CheckContext
from silva_bench.checks.instance import Blocks, Instance, Result
from silva_bench.records import Record
from silva_problems.fixed_points import Params, Transition, mixed_map, saturating
from silva_problems.registry import numpy_namespace
from silva_reference.fixed_points import Equilibrium

START = "the start"


class FixedPoint(Instance):
    """Its inputs are the parameters, and then the start."""

    value_name = "root"
    by_row = True

    def __init__(
        self, context: CheckContext, params: Params, z0: np.ndarray, transition: Transition = mixed_map
    ) -> None:
        super().__init__(
            context, call_solver, None, params | {START: z0}, equation=transition, max_iter=AMPLE
        )
        self.f = partial(transition, numpy_namespace())
        self.cotangent = self.draw(z0)
        self.record_fields = {"width": z0.shape[-1]} if z0.ndim else {}

    @classmethod
    def from_problem(cls, context: CheckContext) -> Self:
        params, z0 = context.problem.draw(context.rng)
        instance = cls(context, params, z0, context.problem.transition)
        # The reference goes first, so that a slip in the problem is not laid at the subject's door.
        instance.bound()
        return instance

    @property
    def params(self) -> tuple[np.ndarray, ...]:
        return tuple(self.inputs.values())[:-1]

    def start_at_root(self) -> Self:
        self.inputs[START] = self.context.rounded(self.reference.z)
        return self

    def solve(self, **settings: Any) -> Result:
        # Compiling the gradient with the value saves a second compilation for the checks of gradients.
        if self.context.subject.compiles and not settings:
            return self.differentiate()
        return super().solve(**settings)

    @cached_property
    def reference(self) -> Equilibrium:
        return Equilibrium(self.f, self.params, self.inputs[START])

    @property
    def expected_output(self) -> np.ndarray:
        return self.reference.z

    @property
    def solved_state(self) -> np.ndarray:
        return self.reference.z

    def judged(self) -> list[str]:
        return list(self.inputs)[:-1]

    def of_params(self, blocks: Iterable[Any]) -> dict[str, Any]:
        return dict(zip(self.judged(), blocks, strict=True))

    def expected_gradient(self, cotangent: np.ndarray, names: Iterable[str]) -> Blocks:
        gradient = self.of_params(self.reference.pull_back(self.reference.adjoint(cotangent)))
        return {name: gradient[name] for name in names}

    def expected_tangent(self, direction: Blocks) -> np.ndarray:
        return self.reference.tangent([direction[name] for name in self.judged()])

    def suspects(self, cotangent: np.ndarray, names: Iterable[str]) -> dict[str, Blocks]:
        adjoints = {
            "equals the JFB gradient": cotangent,
            "transpose missing": self.reference.untransposed_adjoint(cotangent),
            "equals the implicit gradient": self.reference.adjoint(cotangent),
        }
        return {text: self.of_params(self.reference.pull_back(adjoint)) for text, adjoint in adjoints.items()}

    def judge_gradient(
        self, quantity: str, result: Result, names: Iterable[str] = (), **options: Any
    ) -> Iterator[Record]:
        """The option `adjoint` is a policy's own, in place of the exact one."""
        adjoint = options.pop("adjoint", None)
        if adjoint is None:
            adjoint = self.reference.adjoint(result["cotangent"])
        else:
            options.setdefault("expected", self.of_params(self.reference.pull_back(adjoint)))
        sizes = self.of_params(self.reference.uncancelled_sizes(adjoint))
        return super().judge_gradient(quantity, result, names, uncancelled=sizes, **options)


def ordinary(context: CheckContext) -> FixedPoint:
    """A problem that any solver must manage."""
    return FixedPoint(context, *saturating(context.rng, 0.3))
