"""What `bench` sweeps: series of sizes or settings, each for one workload in some modes."""

from dataclasses import dataclass, replace

from silva_bench.measuring.workloads.adversarial import Adversarial
from silva_bench.measuring.workloads.base import Workload
from silva_bench.measuring.workloads.dae import NeuralRollout, ReactionDiffusion
from silva_bench.measuring.workloads.equilibrium import Equilibrium
from silva_bench.measuring.workloads.factor import Factor
from silva_bench.measuring.workloads.graph import Graph
from silva_bench.measuring.workloads.linear import LinearSolve
from silva_bench.measuring.workloads.mirror import Mirror
from silva_bench.measuring.workloads.physics import Physics

# The setting that each study varies. A crossover is a width study at small sizes, without counts.
AXES = {"width": "width", "crossover": "width", "batch": "batch", "iterations": "budget", "tolerance": "tol"}

USUAL = "<usual>"
BOTH_DERIVATIVES = ("dense", "matrix-free")
BOTH_STAGE_SOLVERS = ("dense", "gmres")
POLICIES = ("jfb", "neumann", "phantom", "shine", "unrolled")
SOLVERS = ("picard", "anderson", "broyden", "newton-krylov")

EQUILIBRIUM = Equilibrium(transition_name="ring", width=256, batch=8)
SLOW_EQUILIBRIUM = replace(EQUILIBRIUM, contraction=0.99)
DENSE_EQUILIBRIUM = Equilibrium(width=128, batch=16, contraction=0.9, symmetric=True)
PHYSICS = Physics(transition_name="ring", width=64, batch=8)
NETWORK_PHYSICS = Physics(width=64, batch=64)
LINEAR_SOLVE = LinearSolve(width=256, batch=1)
ROLLOUT = NeuralRollout(width=32, batch=8, steps=10)
STEP = NeuralRollout(width=32, batch=8, steps=1, tableau="gauss-2")
REACTION_DIFFUSION = ReactionDiffusion(width=1000, batch=1, steps=1, tableau="gauss-2")
FACTOR = Factor(width=64, batch=8)
GRAPH = Graph(width=64, batch=256)
MIRROR = Mirror(width=64, batch=8)
ADVERSARIAL = Adversarial(width=64, batch=256)


@dataclass(frozen=True)
class Series:
    study: str
    workload: Workload
    values: tuple[float, ...]
    modes: tuple[str, ...] = (USUAL,)
    """A subject that has none of these runs in its usual mode, the first that it declares."""


FULL = (
    Series("width", EQUILIBRIUM, (8, 64, 256, 1024, 4096)),
    Series("width", EQUILIBRIUM, (1024,), POLICIES),
    Series("width", LINEAR_SOLVE, (8, 256, 4096)),
    Series("width", PHYSICS, (8, 64, 256, 1024, 4096), BOTH_DERIVATIVES),
    Series("width", ROLLOUT, (8, 128)),
    Series("width", REACTION_DIFFUSION, (300, 1000, 10_000), BOTH_STAGE_SOLVERS),
    Series("width", FACTOR, (8, 4096)),
    Series("width", replace(FACTOR, unknown="input"), (8, 256)),
    Series("width", replace(FACTOR, unknown="input", method="least_squares"), (256,)),
    Series("width", GRAPH, (8, 256)),
    Series("width", MIRROR, (8, 512)),
    Series("width", ADVERSARIAL, (8, 4096)),
    Series("crossover", NETWORK_PHYSICS, (4, 8, 16, 32), BOTH_DERIVATIVES),
    Series("crossover", STEP, (4, 16, 32, 64, 128), BOTH_STAGE_SOLVERS),
    Series("batch", EQUILIBRIUM, (1, 1024)),
    Series("batch", PHYSICS, (20, 1000)),
    Series("batch", ROLLOUT, (1, 64)),
    Series("iterations", SLOW_EQUILIBRIUM, (10, 100, 1000), (USUAL, "picard", "unrolled")),
    Series("tolerance", DENSE_EQUILIBRIUM, (1e-4, 1e-7, 1e-10), (USUAL, *SOLVERS)),
)

QUICK = (
    Series("width", EQUILIBRIUM, (64, 256, 1024)),
    Series("width", PHYSICS, (64, 256, 512), BOTH_DERIVATIVES),
    Series("tolerance", DENSE_EQUILIBRIUM, (1e-4, 1e-7, 1e-10), ("picard", "anderson")),
)

WORKLOADS = {(series.workload.construction, series.workload.name): series.workload for series in FULL + QUICK}
