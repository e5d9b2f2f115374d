"""The loss of a small random network on each registered ODE, term by term and block by block."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext, has_twin
from silva_bench.checks.instance import Blocks, Instance, Result
from silva_bench.checks.physics import calling
from silva_bench.checks.search import search
from silva_bench.checks.summaries import worst
from silva_bench.records import DTYPES, Record
from silva_problems import OdeProblem
from silva_problems.registry import numpy_namespace
from silva_problems.trajectories import network_params, network_readout, network_transition
from silva_reference import complex_step
from silva_reference.physics import TERMS, PhysicsLoss

WIDTH, POINTS, PROBES = 4, 5, 2
# A larger block is compared along this many random directions, not entry by entry.
DIRECTIONS, ENTRY_BY_ENTRY = 4, 32
# Checks that need only one ODE use the one that they share a compilation with.
ON_DECAY: dict[str, Any] = {"form": OdeProblem, "problems": ("linear-ivp",)}
DIAGNOSES = {
    "z* is detached": "detached",
    "z* is detached in the time derivative": "prediction only",
    "equals the JFB gradient": "jfb",
    "equals the implicit gradient": "implicit",
}


class Network(Instance):
    """One network on the check's ODE. Gradients are compared along `directions`."""

    def __init__(
        self, context: CheckContext, width: int = WIDTH, points: int = POINTS, contraction: float = 0.6
    ) -> None:
        problem, rng = context.problem, context.rng
        params = network_params(rng, width, len(problem.initial_state), contraction)
        # The initial time is neither 0 nor a collocation point, which a subject must not assume.
        initial_time, *times = rng.uniform(problem.span[0], problem.span[1], points + 1)
        fixed = calling.collocation(np.array(times), width, initial_time, problem.initial_state)
        fixed = context.rounded(fixed | {"probes": rng.normal(size=(PROBES, points, width))})
        # A subject that draws its own probes has its Jacobian term checked by `jacobian-penalty`.
        takes_probes = context.offers("probes")
        super().__init__(
            context,
            calling.call_loss,
            None,
            params,
            {name: value for name, value in fixed.items() if name != "probes" or takes_probes},
            transition=network_transition,
            readout=network_readout,
            dynamics=problem.dynamics,
            jacobian_weight=calling.JACOBIAN_WEIGHT * takes_probes,
        )
        self.terms = [term for term in TERMS if term != "jacobian" or takes_probes]
        self.cotangent, self.record_fields = calling.only("total"), {"width": width}
        self.directions = {
            name: complex_step.basis(block)
            if block.size <= ENTRY_BY_ENTRY
            else rng.normal(size=(DIRECTIONS, *block.shape)) / np.sqrt(DIRECTIONS)
            for name, block in self.inputs.items()
        }
        self.reference = PhysicsLoss(
            params=tuple(self.inputs.values()),
            dynamics=partial(problem.dynamics, numpy_namespace()),
            physics_weight=calling.PHYSICS_WEIGHT,
            jacobian_weight=self.settings["jacobian_weight"],
            **{name: value for name, value in fixed.items() if name != "z0"},
        )
        self._slopes: dict[str, Blocks] = {}

    @property
    def solved_state(self) -> np.ndarray:
        return self.reference.root

    def _terms(self, params: complex_step.Inputs, through_root: str = "implicit") -> np.ndarray:
        outputs = self.reference.evaluate(params, through_root)
        return np.array([outputs[term] for term in TERMS])

    def expected_gradient(
        self, cotangent: np.ndarray, names: Iterable[str], path: str = "implicit"
    ) -> Blocks:
        """`path` is how z* follows the parameters, as `PhysicsLoss.evaluate` takes it."""
        if path not in self._slopes:
            slope = partial(
                complex_step.directional, partial(self._terms, through_root=path), self.reference.params
            )
            self._slopes[path] = {
                name: np.array([slope(index, each) for each in directions])
                for index, (name, directions) in enumerate(self.directions.items())
            }
        return {name: self._slopes[path][name] @ cotangent for name in names}

    def comparable(self, gradients: Blocks) -> Blocks:
        return {
            name: np.tensordot(self.directions[name], block, block.ndim) for name, block in gradients.items()
        }

    def suspects(self, cotangent: np.ndarray, names: Iterable[str]) -> dict[str, Blocks]:
        return {text: self.expected_gradient(cotangent, names, path) for text, path in DIAGNOSES.items()}

    def judge_values(self, result: Result) -> Iterator[Record]:
        expected = self.reference.evaluate(self.reference.params)
        for name in ("prediction", "time_derivative", *self.terms):
            floor = self.reference.uncancelled_rate if name == "time_derivative" else 0.0
            order = int(name in ("time_derivative", "residual", "total"))
            observed = np.squeeze(result[name]) if name in TERMS else result[name]
            yield self.context.compare(
                name, observed, expected[name], self.bound(order), floor=floor, **self.record_fields
            )

    def judge_value(self, quantity: str, result: Result, tol: float | None = None) -> Record:
        return worst(self.judge_values(result), quantity)

    def judge_gradient(
        self, quantity: str, result: Result, names: Iterable[str] = (), **options: Any
    ) -> Iterator[Record]:
        """The residual holds a derivative already."""
        differentiated = result["cotangent"] @ (calling.only("residual") + calling.only("total"))
        return super().judge_gradient(quantity, result, names, order=2 if differentiated else 1, **options)

    def judge_terms(self, terms: list[str], path: str = "implicit") -> Iterator[Record]:
        for term in terms:
            result = self.differentiate(calling.only(term))
            expected = self.expected_gradient(result["cotangent"], self.judged(), path)
            yield from self.judge_gradient(f"gradient of {term}", result, expected=expected)


@check("terms", "physics_loss", form=OdeProblem, dtypes=DTYPES, cross="cover")
def terms(context: CheckContext) -> Iterator[Record]:
    """The prediction, its time derivative and each loss term, which no backward policy may change."""
    network = Network(context)
    shared = context.subject.compiles and context.mode.backward != "shine"
    yield from network.judge_values(network.differentiate() if shared else network.solve())


@check("gradient", "physics_loss", form=OdeProblem, dtypes=DTYPES, modes=modes.exact, cross="cover")
def gradient(context: CheckContext) -> Iterator[Record]:
    """The gradient of each loss term in each parameter block, the path through z* included."""
    network = Network(context)
    yield from network.judge_terms(network.terms)


@check("jfb", "physics_loss", form=OdeProblem, problems=("van-der-pol",), modes=modes.policy_is("jfb"))
def jfb(context: CheckContext) -> Iterator[Record]:
    """JFB replaces only the adjoint of z*; the time derivative's own solve is still differentiated."""
    network = Network(context)
    yield from network.judge_terms(network.terms, "jfb")


@check("loss-scale", "physics_loss", modes=modes.exact, **ON_DECAY)
def loss_scale(context: CheckContext) -> Iterator[Record]:
    """The gradient is linear in the loss, from 1e-10 to 1e10."""
    network = Network(context)
    unit = network.comparable(network.differentiate()["gradients"])
    for factor in (1e-10, 1e10):
        scaled = network.comparable(network.differentiate(factor * network.cotangent)["gradients"])
        scaled = {name: block / factor for name, block in scaled.items()}
        yield worst(
            context.compare_blocks(
                f"gradient of the loss times {factor:g}", scaled, unit, 2 * network.bound(2)
            )
        )


@check("wide", "physics_loss", modes=modes.exact, slow=True, thorough="longer", **ON_DECAY)
def wide(context: CheckContext) -> Iterator[Record]:
    """Values and gradient on both sides of the width at which `auto` leaves the dense derivative."""
    from silva_bench.constructions.physics import DENSE_DERIVATIVE_THRESHOLD as threshold

    near = {threshold, threshold + 1}
    if context.subject.compiles and not context.thorough:
        # The other checks run at WIDTH, and one width on each side is enough.
        near = {threshold} if threshold < WIDTH else set()
    for width in sorted({*near, max(70, threshold + 1)}):
        network = Network(context, width, points=3)
        yield network.judge_value(f"values at width {width}", network.differentiate())
        yield worst(network.judge_terms(["total"]), f"gradient at width {width}")


@check("small-budget", "physics_loss", **ON_DECAY)
def small_budget(context: CheckContext) -> Iterator[Record]:
    """A forward solve that runs out of iterations is reported."""
    network = Network(context)
    yield network.must_fail("max_iter=1", network, max_iter=1)


@check("property", "physics_loss", modes=modes.exact, slow=True, thorough="longer", **ON_DECAY)
def derivative_is_reference(context: CheckContext) -> Iterator[Record]:
    """Values and gradient over searched widths, point counts and contractions, zero weights included."""
    sizes = [(1, 1), (2, 1), (1, 3), (WIDTH, POINTS), (9, 4)]
    choices: dict[str, Any] = {
        "size": sizes if context.thorough or not context.subject.compiles else [(WIDTH, POINTS)],
        "contraction": [0.0, 0.5, 0.9, 0.99],
        "draw": range(8),
    }

    def judge(size: tuple[int, int], contraction: float, draw: int) -> Iterator[Record]:
        context.rng = np.random.default_rng([context.case.seed, draw])
        network = Network(context, *size, contraction)
        yield from network.judge_values(network.differentiate())
        yield from network.judge_terms(["total"])

    yield search(context, choices, judge)


@check("backends-agree", "physics_loss", dtypes=DTYPES, modes=modes.exact, subjects=has_twin, **ON_DECAY)
def backends_agree(context: CheckContext) -> Iterator[Record]:
    """JAX against our torch backend on identical weights: time derivative, loss and gradient."""
    with context.twin() as twin:
        there = Network(twin).differentiate()
    network = Network(context)
    here = network.differentiate()
    for name, floor in (("time_derivative", network.reference.uncancelled_rate), ("total", 0.0)):
        yield context.compare(name, here[name], there[name], 2 * network.bound(1), floor=floor)
    gradients = (network.comparable(outputs["gradients"]) for outputs in (here, there))
    yield worst(context.compare_blocks("gradient", next(gradients), next(gradients), 2 * network.bound(2)))
