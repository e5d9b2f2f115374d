"""What asv tracks: each workload of `silva-bench bench`, and our side of each cell of the peers table."""

from dataclasses import replace

from silva_bench.measuring import studies, suites
from silva_bench.measuring.experiment import SubjectExperiment
from silva_bench.measuring.peers.cells import CELLS, table_of, usual_dtype
from silva_bench.subjects import load_subject

BACKENDS = ["torch", "jax"]


class PeerCells(suites.AsvBenchmark):
    param_names = ["backend", "cell"]
    params = [BACKENDS, [cell.label for cell in table_of()]]

    def experiment(self, backend, label):
        subject, cell = load_subject(backend), CELLS[label]
        if cell.construction == "ode":
            return SubjectExperiment(subject, cell, "radau", tol=1e-6)
        return SubjectExperiment(subject, cell, "auto", usual_dtype(cell))


class _Tracked(suites.CountedAsvBenchmark):
    param_names = ["backend", "mode", "width"]

    def experiment(self, backend, mode, width):
        return SubjectExperiment(load_subject(backend), replace(self.workload, width=width), mode)


class Equilibrium(_Tracked):
    workload = studies.DENSE_EQUILIBRIUM
    params = [BACKENDS, ["auto", "anderson"], [32, 512]]


class Policies(_Tracked):
    workload = studies.EQUILIBRIUM
    params = [BACKENDS, list(studies.POLICIES), [256]]


class LinearSolve(_Tracked):
    workload = studies.LINEAR_SOLVE
    params = [BACKENDS, [""], [4096]]


class Physics(_Tracked):
    workload = studies.NETWORK_PHYSICS
    params = [BACKENDS, ["auto", *studies.BOTH_DERIVATIVES], [8, 64]]


class Rollout(_Tracked):
    workload = studies.ROLLOUT
    params = [BACKENDS, ["auto"], [8, 128]]


class ReactionDiffusion(_Tracked):
    workload = studies.REACTION_DIFFUSION
    params = [BACKENDS, ["gmres"], [10_000]]


class Factor(_Tracked):
    workload = replace(studies.FACTOR, unknown="input")
    params = [BACKENDS, [""], [64]]


class Graph(_Tracked):
    workload = studies.GRAPH
    params = [BACKENDS, [""], [64]]


class Mirror(_Tracked):
    workload = studies.MIRROR
    params = [BACKENDS, [""], [64]]


class Adversarial(_Tracked):
    workload = studies.ADVERSARIAL
    params = [BACKENDS, [""], [64]]
