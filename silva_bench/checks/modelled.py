"""One call of a subject beside a NumPy model of it: the value, the gradient, and what a wrong one equals."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from silva_bench.checks.trial import NotConverged, Trial
from silva_bench.frameworks import Array, Arrays, Tree
from silva_bench.records import Record
from silva_reference.implicit import Solved

Result = dict[str, Any]
Blocks = dict[str, np.ndarray]
Call = Callable[..., tuple[Array, Result]]
"""`call(xp, function, inputs by name, fixed, **static)`: the output to differentiate, and the result."""


def _evaluate(
    arrays: Arrays,
    function: Any,
    leaves: Tree,
    fixed: Tree,
    *,
    call: Call,
    names: tuple[str, ...],
    **static: Any,
) -> tuple[Array, Result]:
    output, result = call(arrays.xp, function, dict(zip(names, leaves, strict=True)), fixed, **static)
    return output, result | {"output": output}


def _pull_back(
    arrays: Arrays, function: Any, leaves: Tree, fixed: Tree, cotangent: Array, **static: Any
) -> Tree:
    return arrays.pullback(
        lambda *leaves: _evaluate(arrays, function, leaves, fixed, **static), leaves, cotangent
    )


def _pull_back_twice(
    arrays: Arrays, function: Any, leaves: Tree, fixed: Tree, cotangent: Array, direction: Tree, **static: Any
) -> Tree:
    return arrays.hessian_product(
        lambda *leaves: _evaluate(arrays, function, leaves, fixed, **static), leaves, cotangent, direction
    )


def _push_forward(
    arrays: Arrays, function: Any, leaves: Tree, fixed: Tree, direction: Tree, **static: Any
) -> Tree:
    return arrays.pushforward(
        lambda *leaves: _evaluate(arrays, function, leaves, fixed, **static)[0], leaves, direction
    )


def converged(result: Result) -> Result:
    if result.get("converged") is not None and not np.all(result["converged"]):
        raise NotConverged("the subject reports that it did not converge")
    return result


class Modelled:
    """`model` is that of `Solved`, over `inputs` in their order; `fixed` only goes to the subject."""

    solves_in_series = 1

    def __init__(
        self, trial: Trial, call: Call, model: Any, inputs: Mapping[str, Any], fixed: Tree = (), **static: Any
    ) -> None:
        self.trial, self.model, self.fixed = trial, model, fixed
        self.inputs: Blocks = trial.rounded({name: np.asarray(value) for name, value in inputs.items()})
        self.static: dict[str, Any] = {"call": call, "names": tuple(inputs), "tol": trial.tol} | static

    @cached_property
    def reference(self) -> Solved:
        return Solved(self.model, self.inputs)

    def draw(self, like: np.ndarray) -> np.ndarray:
        return self.trial.rounded(self.trial.rng.normal(size=np.shape(like)))

    def bound(self, order: int = 0) -> float:
        """Errors of solves that follow one another add up."""
        roots = self.reference.roots
        tol = self.solves_in_series * self.static["tol"] if roots else 0.0
        state = np.array([root.ravel() for root in roots]) if roots else None
        return self.trial.bound(self.reference.condition, order, state=state, tol=tol)

    def _run(self, program: Callable[..., Tree], *more: Tree) -> Tree:
        return self.trial.run(program, tuple(self.inputs.values()), self.fixed, *more, **self.static)

    def evaluate(self) -> Result:
        """The subject's result, whether or not it is flagged as failed."""
        return self._run(_evaluate)[1]

    def differentiate(self, cotangent: np.ndarray) -> tuple[Result, Blocks]:
        result, gradients = self._run(_pull_back, cotangent)
        return converged(result), dict(zip(self.inputs, gradients, strict=True))

    def judge_value(self, label: str, result: Result) -> Iterator[Record]:
        output = self.reference.output
        yield self.trial.compare(f"{label}value", converged(result)["output"], output, self.bound())

    def judge(self, label: str = "", names: Iterable[str] = (), scale: float = 1.0) -> Iterator[Record]:
        """The value, and the gradient in `names` (by default, everything) for a random cotangent."""
        label, cotangent = label and f"{label}: ", scale * self.draw(self.reference.output)
        self.result, gradients = self.differentiate(cotangent)
        yield from self.judge_value(label, self.result)
        expected = self.reference.gradient(cotangent, names or self.judged())
        yield from self.trial.compare_blocks(
            f"{label}gradient", gradients, expected, self.bound(1), lambda: self.suspects(cotangent, expected)
        )

    def judged(self) -> list[str]:
        return [name for name, value in self.inputs.items() if value.size]

    def suspects(self, cotangent: np.ndarray, names: Iterable[str]) -> dict[str, Blocks]:
        mistakes: dict[str, Any] = {
            "transpose missing": np.transpose,
            "equals the JFB gradient": lambda inverse: np.eye(len(inverse)),
            "the root is detached": np.zeros_like,
        }
        return {text: self.reference.gradient(cotangent, names, wrong) for text, wrong in mistakes.items()}

    def _direction(self) -> Blocks:
        judged = self.judged()
        return {name: self.draw(value) * (name in judged) / 4 for name, value in self.inputs.items()}

    def judge_second_derivative(self) -> Iterator[Record]:
        cotangent, direction = self.draw(self.reference.output), self._direction()
        result, products = self._run(_pull_back_twice, cotangent, tuple(direction.values()))
        converged(result)
        observed = dict(zip(self.inputs, products, strict=True))
        expected = self.reference.hessian_product(cotangent, direction)
        judged = {name: expected[name] for name in self.judged()}
        yield from self.trial.compare_blocks("second derivative", observed, judged, self.bound(2))

    def judge_forward_mode(self) -> Record:
        direction = self._direction()
        observed = self._run(_push_forward, tuple(direction.values()))
        return self.trial.compare("tangent", observed, self.reference.tangent(direction), self.bound(1))
