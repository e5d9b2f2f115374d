"""The peers run the same problems as we do, in modes that the gate can verify; only accurate ones can win."""

import sys
import time
from types import SimpleNamespace

import pytest

from silva_bench import subject
from silva_bench.checks import plan, run_case
from silva_bench.measuring.experiment import SubjectExperiment
from silva_bench.measuring.figures import peers_table
from silva_bench.measuring.peers import job, search
from silva_bench.measuring.planning import Sweep
from silva_bench.measuring.workloads.dae import Rollout
from silva_bench.measuring.workloads.equilibrium import Equilibrium
from silva_bench.measuring.workloads.ode import Ode
from silva_bench.measuring.workloads.physics import Physics
from silva_bench.subjects import load_subject

SMALL = {
    "ode": Ode("ode-allen-cahn", 4, 1),
    "equilibrium": Equilibrium("tanh-0.3", 6, 2),
    "physics": Physics("physics-mlp", 4, 3),
    "dae": Rollout("dae-tanh", 4, 2, steps=2, tableau="gauss-2"),
}
PAIRS = [(key[1], library) for key, libraries in job.LIBRARIES.items() for library in libraries]


def tuned_modes(library, cell):
    return [name for name, mode in cell.modes(load_subject(library)).items() if "tuned" in mode.traits]


def iterate(f, params, z0, *, tol, max_iter):
    for _ in range(40):
        z0 = f(params, z0)
    return z0


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(search, "ATTEMPT_SECONDS", 0)
    monkeypatch.setattr(search, "SLACK_SECONDS", 60)
    monkeypatch.setattr(job, "RACE_SECONDS", 0)


@pytest.mark.parametrize(("construction", "library"), PAIRS)
def test_each_tuned_peer_computes_the_workloads_loss(construction, library):
    cell = SMALL[construction]
    experiment = SubjectExperiment(
        load_subject(library), cell, [*tuned_modes(library, cell), *cell.modes(load_subject(library))][0]
    )
    with experiment.scope():
        value, _ = experiment._calls(experiment._solve, timed=False)()()
    assert float(value) == pytest.approx(cell.reference.output, rel=1e-6)


@pytest.mark.parametrize("library", job.LIBRARIES["torch", "equilibrium"])
def test_every_setting_of_a_torch_equilibrium_peer_is_accurate_and_verified(library, patient):
    found = search.Search(Equilibrium("tanh-0.9", 32, 2))
    found.best_of(load_subject(library))
    assert len(found.attempts) > 5
    assert [(each.setting, each.outcome) for each in found.attempts if not each.accurate] == []
    modes = [each.setting for each in found.attempts]
    cases = plan(
        [library], checks=["gradient"], modes=modes, problems=["manufactured-tanh"], dtypes=["float64"]
    )
    assert {case.mode for case in cases} == set(modes)
    assert {record.verdict for case in cases for record in run_case(case)} == {"pass"}


def test_a_wrong_peer_is_timed_all_the_same_and_marked(patient):
    (case,) = job.plan_peers({"torch": load_subject("torch")}, Sweep(problems=["physics-mlp-8x20"]))
    (record,) = job.race(case)
    assert record.verdict == "pass"
    assert record.details["speedup"] == record.details["peer"]["seconds"] / record.seconds
    assert "silva-networks (gradient off by" in peers_table([record]).markdown()


def test_a_fast_wrong_setting_never_beats_an_accurate_one():
    experiment = SimpleNamespace(dtype="float64", subject=SimpleNamespace(name="peer"))
    wrong, right, slower = (
        search.Attempt(experiment, print, seconds=seconds, error=error)
        for seconds, error in [(1, 1e-5), (5, 1e-7), (6, 1e-9)]
    )
    assert job._finalists([wrong, slower, right]) == [right]


def attempt_with(before):
    def fixed_point(f, params, z0, *, tol, max_iter):
        before()
        return iterate(f, params, z0, tol=tol, max_iter=max_iter)

    solver = subject(name="mine", backend="torch", fixed_point=fixed_point)
    return search.attempt(SubjectExperiment(solver, SMALL["equilibrium"], ""), best=0.001)


def test_a_hopeless_setting_is_stopped():
    found = attempt_with(lambda: time.sleep(600))
    assert found.prepare is None and found.outcome.startswith("stopped")


def test_a_lazy_import_is_neither_interrupted_nor_charged_to_the_setting(tmp_path, monkeypatch):
    (tmp_path / "slow_to_import.py").write_text("import time\ntime.sleep(1.5)\nLOADED = True\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(search, "SLACK_SECONDS", 1.0)
    found = attempt_with(lambda: __import__("slow_to_import"))
    assert sys.modules.pop("slow_to_import").LOADED
    assert found.accurate and found.first_call_seconds < 1.5
