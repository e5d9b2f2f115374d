"""One problem, put to the subject and to a reference: its value and its derivatives."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from silva_bench.checks.context import CheckContext
from silva_bench.checks.failures import NotConverged, Returned
from silva_bench.frameworks import Array, Arrays, Tree
from silva_bench.records import Record
from silva_bench.subjects.convention import BUDGET
from silva_reference.implicit import Solved

Result = dict[str, Any]
"""What the subject returned, with "output"; after `differentiate`, also "cotangent" and "gradients"."""
Blocks = dict[str, np.ndarray]
Call = Callable[..., tuple[Array, Result]]
"""`call(xp, function, inputs by name, fixed, **settings)`: the output to differentiate, and the result."""
Layer = Callable[..., tuple[Array, Result]]
"""`layer(*inputs, **settings)`: a `Call` of the subject in its mode."""
Program = Callable[..., Tree]
"""`program(arrays, layer, inputs, *more)`: what is done with the layer. It is compiled, if the subject is."""


def _bind(
    arrays: Arrays,
    function: Any,
    inputs: Tree,
    fixed: Tree,
    *more: Tree,
    use: Program,
    call: Call,
    names: tuple[str, ...],
    withheld: tuple[str, ...] = (),
    **settings: Any,
) -> Tree:
    def subject(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **{name: keywords[name] for name in keywords if name not in withheld})

    def layer(*inputs: Array, **overrides: Any) -> tuple[Array, Result]:
        named = dict(zip(names, inputs, strict=True))
        output, result = call(arrays.xp, subject, named, fixed, **settings | overrides)
        return output, result | {"output": output}

    return use(arrays, layer, inputs, *more)


def forward(arrays: Arrays, layer: Layer, inputs: Tree) -> Result:
    return layer(*inputs)[1]


def pullback(arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array) -> Tree:
    return arrays.pullback(layer, inputs, cotangent)


def _hessian_product(arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array, direction: Tree) -> Tree:
    return arrays.hessian_product(layer, inputs, cotangent, direction)


def pushforward(arrays: Arrays, layer: Layer, inputs: Tree, direction: Tree) -> Array:
    return arrays.pushforward(lambda *inputs: layer(*inputs)[0], inputs, direction)


def converged(result: Result) -> Result:
    """The result, if the subject says that it is an answer."""
    if result.get("converged") is not None and not np.all(result["converged"]):
        raise NotConverged
    return Returned(result)


class Instance:
    """A problem instance.

    Args:
        context: the check that poses it.
        call: how the subject's function is called.
        model: the same computation in NumPy, as `Solved` takes it, over `inputs` in their order. A subclass
            with a quicker reference leaves it out.
        inputs: the arrays in which derivatives are taken, by the names that records give them.
        fixed: further arrays, which only go to the subject.
        **settings: hashable keywords for `call`. Instances that differ only in their arrays' values share
            a compilation.
    """

    value_name = "value"
    by_row = False
    """Whether each row of the output is held to its own size, so that a large one cannot hide a small one."""
    solves_in_series = 1

    def __init__(
        self,
        context: CheckContext,
        call: Call,
        model: Any,
        inputs: Mapping[str, Any],
        fixed: Tree = (),
        **settings: Any,
    ) -> None:
        self.context, self.call, self.model, self.fixed = context, call, model, fixed
        self.inputs: Blocks = context.rounded({name: np.asarray(value) for name, value in inputs.items()})
        self.settings: dict[str, Any] = {"tol": context.tol} | settings
        self.record_fields: dict[str, Any] = {}

    def at_defaults(self) -> Self:
        """From now on the subject is given no budget, and is held to the tolerance that it declares."""
        assert self.context.subject.default_tol
        self.settings |= {
            "tol": self.context.subject.default_tol[self.context.case.dtype],
            "withheld": BUDGET,
        }
        return self

    def named(self, blocks: Iterable[Any]) -> Blocks:
        return dict(zip(self.inputs, blocks, strict=True))

    def draw(self, like: np.ndarray) -> np.ndarray:
        return self.context.rounded(self.context.rng.normal(size=np.shape(like)))

    @cached_property
    def cotangent(self) -> np.ndarray:
        return self.draw(self.expected_output)

    def direction(self) -> Blocks:
        """A random one in the judged inputs."""
        judged = self.judged()
        return {name: self.draw(value) * (name in judged) / 4 for name, value in self.inputs.items()}

    # The subject

    def run(self, program: Program, *more: Tree, **settings: Any) -> Tree:
        """NumPy to NumPy. A module-level program is compiled once per mode, dtype, shape and settings."""
        static = {"use": program, "call": self.call, "names": tuple(self.inputs)} | self.settings | settings
        return self.context.run(_bind, tuple(self.inputs.values()), self.fixed, *more, **static)

    def evaluate(self, **settings: Any) -> Result:
        """The subject's result, whether or not it is flagged as failed."""
        return Returned(self.run(forward, **settings))

    def solve(self, **settings: Any) -> Result:
        return converged(self.evaluate(**settings))

    def differentiate(
        self, cotangent: np.ndarray | None = None, program: Program = pullback, *more: Tree, **settings: Any
    ) -> Result:
        """`program` may be any that takes and returns what `pullback` does."""
        cotangent = self.cotangent if cotangent is None else cotangent
        result, gradients = self.run(program, cotangent, *more, **settings)
        result.update(cotangent=cotangent, gradients=self.named(gradients))
        return converged(result)

    # The reference

    @cached_property
    def reference(self) -> Any:
        return Solved(self.model, self.inputs)

    @property
    def expected_output(self) -> np.ndarray:
        return self.reference.output

    @property
    def condition(self) -> float:
        return self.reference.condition

    @property
    def solved_state(self) -> np.ndarray | None:
        """What the subject's tolerance applies to, one row per system; None if nothing is solved."""
        return np.array([root.ravel() for root in self.reference.roots]) if self.reference.roots else None

    def judged(self) -> list[str]:
        """The inputs whose gradients are compared."""
        return [name for name, value in self.inputs.items() if value.size]

    def expected_gradient(self, cotangent: np.ndarray, names: Iterable[str]) -> Blocks:
        return self.reference.gradient(cotangent, names)

    def expected_tangent(self, direction: Blocks) -> np.ndarray:
        return self.reference.tangent(direction)

    def expected_hessian_product(self, cotangent: np.ndarray, direction: Blocks) -> Blocks:
        return self.reference.hessian_product(cotangent, direction)

    def comparable(self, gradients: Blocks) -> Blocks:
        """The subject's gradients in the form of `expected_gradient`."""
        return gradients

    def suspects(self, cotangent: np.ndarray, names: Iterable[str]) -> dict[str, Blocks]:
        """Known wrong gradients, by their diagnosis."""
        mistakes: dict[str, Any] = {
            "transpose missing": np.transpose,
            "equals the JFB gradient": lambda inverse: np.eye(len(inverse)),
            "the root is detached": np.zeros_like,
        }
        return {text: self.reference.gradient(cotangent, names, wrong) for text, wrong in mistakes.items()}

    def bound(self, order: int = 0, tol: float | None = None) -> float:
        """Errors of solves that follow one another add up."""
        state, tol = self.solved_state, self.solves_in_series * (tol or self.settings["tol"])
        return self.context.bound(self.condition, order, state=state, tol=0.0 if state is None else tol)

    # One against the other

    def judge_value(self, quantity: str, result: Result, tol: float | None = None) -> Record:
        observed, bound = converged(result)["output"], self.bound(tol=tol)
        return self.context.compare(
            quantity, observed, self.expected_output, bound, by_row=self.by_row, **self.record_fields
        )

    def judge_solution(self, quantity: str = "", **settings: Any) -> Record:
        return self.judge_value(quantity, self.solve(**settings))

    def right_or_loud(self, quantity: str, ordinary: "Instance", **settings: Any) -> Record:
        """`CheckContext.right_or_loud` for the value. `ordinary` is solved without `settings`."""
        attempt = partial(self.judge_solution, quantity, **settings)
        return self.context.right_or_loud(quantity, attempt, ordinary.judge_solution)

    def must_fail(self, quantity: str, ordinary: "Instance", **settings: Any) -> Record:
        """`CheckContext.must_fail`. `ordinary` is solved without `settings`."""
        return self.context.must_fail(
            quantity, lambda: self.solve(**settings)["output"], ordinary.judge_solution
        )

    def judge_gradient(
        self,
        quantity: str,
        result: Result,
        names: Iterable[str] = (),
        *,
        expected: Blocks | None = None,
        order: int = 1,
        **fields: Any,
    ) -> Iterator[Record]:
        """One record for each of `names`, by default `judged()`, against `expected` or the exact gradient."""
        cotangent = result["cotangent"]
        blocks = expected or self.expected_gradient(cotangent, names or self.judged())
        return self.context.compare_blocks(
            quantity,
            self.comparable(result["gradients"]),
            blocks,
            self.bound(order),
            lambda: self.suspects(cotangent, blocks),
            **self.record_fields | fields,
        )

    def judge(self, label: str = "", names: Iterable[str] = (), scale: float = 1.0) -> Iterator[Record]:
        """The value, and the gradient for a random cotangent. The subject's answer is kept as `result`."""
        label = label and f"{label}: "
        self.result = self.differentiate(scale * self.cotangent)
        yield self.judge_value(label + self.value_name, self.result)
        yield from self.judge_gradient(f"{label}gradient", self.result, names)

    def judge_second_derivative(self) -> Iterator[Record]:
        cotangent, direction = self.cotangent, self.direction()
        observed = self.differentiate(cotangent, _hessian_product, tuple(direction.values()))["gradients"]
        expected = self.expected_hessian_product(cotangent, direction)
        judged = {name: expected[name] for name in self.judged()}
        yield from self.context.compare_blocks("second derivative", observed, judged, self.bound(2))

    def judge_forward_mode(self, program: Program = pushforward) -> Record:
        direction = self.direction()
        observed = self.run(program, tuple(direction.values()))
        return self.context.compare("tangent", observed, self.expected_tangent(direction), self.bound(1))
