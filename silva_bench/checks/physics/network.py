"""The loss of a small random network on each registered ODE, term by term and block by block."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.catalogue import check
from silva_bench.checks.physics import calling
from silva_bench.checks.physics.calling import Outputs
from silva_bench.checks.search import search
from silva_bench.checks.trial import Trial, has_twin, worst
from silva_bench.records import DTYPES, Record
from silva_problems import OdeProblem
from silva_problems.fixed_points import Params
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


class Network:
    """One network on the trial's ODE, put to the subject and to the reference."""

    def __init__(
        self, trial: Trial, width: int = WIDTH, points: int = POINTS, contraction: float = 0.6
    ) -> None:
        self.trial, self.width = trial, width
        problem, rng = trial.problem, trial.rng
        params = network_params(rng, width, len(problem.initial_state), contraction)
        # The initial time is neither 0 nor a collocation point, which a subject must not assume.
        initial_time, *times = rng.uniform(problem.span[0], problem.span[1], points + 1)
        inputs = calling.inputs_for(np.array(times), width, initial_time, problem.initial_state)
        inputs["probes"] = rng.normal(size=(PROBES, points, width))
        self.names = list(params)
        self.params, self.inputs = trial.rounded((tuple(params.values()), inputs))
        self.directions = [
            complex_step.basis(block)
            if block.size <= ENTRY_BY_ENTRY
            else rng.normal(size=(DIRECTIONS, *block.shape)) / np.sqrt(DIRECTIONS)
            for block in self.params
        ]
        # A subject that draws its own probes has its Jacobian term checked by `jacobian-penalty`.
        self.terms = [term for term in TERMS if term != "jacobian" or trial.offers("probes")]
        self.reference = PhysicsLoss(
            params=self.params,
            dynamics=partial(problem.dynamics, numpy_namespace()),
            physics_weight=calling.PHYSICS_WEIGHT,
            jacobian_weight=calling.JACOBIAN_WEIGHT * trial.offers("probes"),
            **{name: value for name, value in self.inputs.items() if name != "z0"},
        )
        if not trial.offers("probes"):
            del self.inputs["probes"]

    def run(self, program: Any, *inputs: Any, **settings: Any) -> Outputs:
        return self.trial.run(
            program,
            self.params,
            self.inputs,
            *inputs,
            transition=network_transition,
            readout=network_readout,
            dynamics=self.trial.problem.dynamics,
            jacobian_weight=self.reference.jacobian_weight,
            tol=self.trial.tol,
            **settings,
        )

    def differentiate(self, term: str = "total", factor: float = 1.0) -> Outputs:
        return self.run(calling.differentiate, factor * calling.only(term))

    def bound(self, order: int) -> float:
        return self.trial.bound(self.reference.condition, order, state=self.reference.root)

    def judge_values(self, outputs: Outputs) -> Iterator[Record]:
        expected = self.reference.evaluate(self.params)
        for name in ("prediction", "time_derivative", *self.terms):
            floor = self.reference.uncancelled_rate if name == "time_derivative" else 0.0
            order = int(name in ("time_derivative", "residual", "total"))
            observed = np.squeeze(outputs[name]) if name in TERMS else outputs[name]
            yield self.trial.compare(
                name, observed, expected[name], self.bound(order), floor=floor, width=self.width
            )

    def expected_gradients(self, through_root: str) -> dict[str, Params]:
        def terms(params: complex_step.Inputs) -> np.ndarray:
            outputs = self.reference.evaluate(params, through_root)
            return np.array([outputs[term] for term in TERMS])

        slopes = {
            name: np.array(
                [complex_step.directional(terms, self.params, index, each) for each in self.directions[index]]
            )
            for index, name in enumerate(self.names)
        }
        return {
            term: {name: block[:, index] for name, block in slopes.items()}
            for index, term in enumerate(TERMS)
        }

    def along_directions(self, gradients: Any) -> Params:
        blocks = zip(self.names, self.directions, gradients, strict=True)
        return {name: np.tensordot(directions, block, block.ndim) for name, directions, block in blocks}

    def judge_gradients(self, terms: list[str], policy: str = "implicit") -> Iterator[Record]:
        expected = self.expected_gradients(policy)

        wrong = cache(self.expected_gradients)

        def suspects(term: str) -> dict[str, Params]:
            return {diagnosis: wrong(path)[term] for diagnosis, path in DIAGNOSES.items()}

        for term in terms:
            observed = self.along_directions(self.differentiate(term)["gradients"])
            bound = self.bound(2 if term in ("residual", "total") else 1)
            quantity = f"gradient of {term}"
            yield from self.trial.compare_blocks(
                quantity, observed, expected[term], bound, partial(suspects, term), width=self.width
            )


@check("terms", "physics_loss", form=OdeProblem, dtypes=DTYPES, cross="cover")
def terms(trial: Trial) -> Iterator[Record]:
    """The prediction, its time derivative and each loss term, which no backward policy may change."""
    network = Network(trial)
    shared = trial.subject.compiles and trial.mode.backward != "shine"
    yield from network.judge_values(network.differentiate() if shared else network.run(calling.evaluate))


@check("gradient", "physics_loss", form=OdeProblem, dtypes=DTYPES, modes=modes.exact, cross="cover")
def gradient(trial: Trial) -> Iterator[Record]:
    """The gradient of each loss term in each parameter block, the path through z* included."""
    network = Network(trial)
    yield from network.judge_gradients(network.terms)


@check("jfb", "physics_loss", form=OdeProblem, problems=("van-der-pol",), modes=modes.policy_is("jfb"))
def jfb(trial: Trial) -> Iterator[Record]:
    """JFB replaces only the adjoint of z*; the time derivative's own solve is still differentiated."""
    network = Network(trial)
    yield from network.judge_gradients(network.terms, "jfb")


@check("loss-scale", "physics_loss", modes=modes.exact, **ON_DECAY)
def loss_scale(trial: Trial) -> Iterator[Record]:
    """The gradient is linear in the loss, from 1e-10 to 1e10."""
    network = Network(trial)
    unit = network.along_directions(network.differentiate()["gradients"])
    for factor in (1e-10, 1e10):
        scaled = network.along_directions(
            [block / factor for block in network.differentiate(factor=factor)["gradients"]]
        )
        yield worst(
            trial.compare_blocks(f"gradient of the loss times {factor:g}", scaled, unit, 2 * network.bound(2))
        )


@check("wide", "physics_loss", modes=modes.exact, slow=True, thorough="longer", **ON_DECAY)
def wide(trial: Trial) -> Iterator[Record]:
    """Values and gradient on both sides of the width at which `auto` leaves the dense derivative."""
    from silva_bench.constructions.physics import DENSE_DERIVATIVE_THRESHOLD as threshold

    near = {threshold, threshold + 1}
    if trial.subject.compiles and not trial.thorough:
        # The other checks run at WIDTH, and one width on each side is enough.
        near = {threshold} if threshold < WIDTH else set()
    for width in sorted({*near, max(70, threshold + 1)}):
        network = Network(trial, width, points=3)
        yield worst(network.judge_values(network.differentiate()), f"values at width {width}")
        yield worst(network.judge_gradients(["total"]), f"gradient at width {width}")


@check("small-budget", "physics_loss", **ON_DECAY)
def small_budget(trial: Trial) -> Iterator[Record]:
    """A forward solve that runs out of iterations is reported."""
    network = Network(trial)
    yield trial.must_fail("max_iter=1", lambda: network.run(calling.evaluate, max_iter=1)["total"])


@check("property", "physics_loss", modes=modes.exact, slow=True, thorough="longer", **ON_DECAY)
def derivative_is_reference(trial: Trial) -> Iterator[Record]:
    """Values and gradient over searched widths, point counts and contractions, zero weights included."""
    sizes = [(1, 1), (2, 1), (1, 3), (WIDTH, POINTS), (9, 4)]
    choices: dict[str, Any] = {
        "size": sizes if trial.thorough or not trial.subject.compiles else [(WIDTH, POINTS)],
        "contraction": [0.0, 0.5, 0.9, 0.99],
        "draw": range(8),
    }

    def judge(size: tuple[int, int], contraction: float, draw: int) -> Iterator[Record]:
        trial.rng = np.random.default_rng([trial.case.seed, draw])
        network = Network(trial, *size, contraction)
        yield from network.judge_values(network.differentiate())
        yield from network.judge_gradients(["total"])

    yield search(trial, choices, judge)


@check("backends-agree", "physics_loss", dtypes=DTYPES, modes=modes.exact, subjects=has_twin, **ON_DECAY)
def backends_agree(trial: Trial) -> Iterator[Record]:
    """JAX against our torch backend on identical weights: time derivative, loss and gradient."""
    with trial.twin() as twin:
        there = Network(twin).differentiate()
    network = Network(trial)
    here = network.differentiate()
    for name, floor in (("time_derivative", network.reference.uncancelled_rate), ("total", 0.0)):
        yield trial.compare(name, here[name], there[name], 2 * network.bound(1), floor=floor)
    gradients = (network.along_directions(outputs["gradients"]) for outputs in (here, there))
    yield worst(trial.compare_blocks("gradient", next(gradients), next(gradients), 2 * network.bound(2)))
