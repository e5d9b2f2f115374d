"""Change the solvers and constructions at random, and see whether the gate notices.

Each mutant runs in a fork of one warm process, on torch. It gets only the cases that run the changed line,
likely killers first, and stops at the first failure. No file is changed.
"""

import argparse
import multiprocessing
import random
import signal
import sys
import time
import tomllib
from collections import Counter
from importlib.machinery import SourceFileLoader
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import silva_bench
from silva_bench.checks import run_case
from tools.mutations import Mutant, mutants_of
from tools.traced_gate import FOLDERS, Traced, report, trace_gate

HARMLESS = Path(__file__).with_name("harmless_mutants.toml")
# What must be imported afresh for a change to take effect.
LAYERS = tuple(f"silva_bench.{name}" for name in ("solvers", "constructions", "constructors", "torch"))
# The gate allows a case far longer, so one that is stopped here does not count as killed.
CASE_SECONDS = 20
REQUIRED_SHARE = 0.95


def _cases_for(mutant: Mutant, gate: list[Traced], kills: Counter[tuple[Path, str]]) -> list[Traced]:
    """Those that have killed in this file, then the quickest case of each check, then the next quickest."""
    reached = [traced for traced in gate if mutant.path in traced.lines]
    if not (mutant.lines or reached):
        # A module of constants runs no line in any case.
        reached = gate
    if mutant.lines:
        reached = [traced for traced in reached if not traced.lines[mutant.path].isdisjoint(mutant.lines)]
    seen: Counter[tuple[str, ...]] = Counter()
    ranks = {}
    for traced in sorted(reached, key=lambda traced: traced.seconds):
        kinds = [(traced.case.construction, name) for name in (traced.case.check, traced.case.mode)]
        seen.update(kinds)
        ranks[traced.case.id] = (
            -kills[mutant.path, traced.case.id],
            min(map(seen.__getitem__, kinds)) * traced.seconds,
        )
    return sorted(reached, key=lambda traced: ranks[traced.case.id])


def _install(mutant: Mutant) -> None:
    original = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> Any:
        mutated = Path(loader.path) == mutant.path
        return compile(mutant.tree(), loader.path, "exec") if mutated else original(loader, name)

    SourceFileLoader.get_code = get_code  # type: ignore[assignment, method-assign]
    for name in [name for name in sys.modules if name.startswith(LAYERS)]:
        del sys.modules[name]
        # Or `from silva_bench import constructors` would still find the old one.
        vars(silva_bench).pop(name.removeprefix("silva_bench."), None)


def _hunt(mutant: Mutant, cases: list[Traced], seconds: float, parent: Connection) -> None:
    _install(mutant)
    started = time.process_time()
    for done, traced in enumerate(cases):
        if time.process_time() - started > seconds:
            return parent.send(("survived", f"{done} of {len(cases)} cases"))
        signal.setitimer(signal.ITIMER_PROF, CASE_SECONDS)
        if any(record.failed for record in run_case(traced.case)):
            return parent.send(("killed", traced.case.id))
    return parent.send(("survived", f"all {len(cases)} cases"))


def judge(mutant: Mutant, cases: list[Traced], seconds: float) -> tuple[str, str]:
    """Either "killed" and the case that did it, or "survived" and what it survived."""
    answer, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_hunt, args=(mutant, cases, seconds, sender))
    child.start()
    child.join()
    if answer.poll():
        return answer.recv()
    if child.exitcode == -signal.SIGPROF:
        return "survived", f"a case was stopped after {CASE_SECONDS} s"
    return "killed", f"a crash with exit code {child.exitcode}"


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200, help="mutants to draw")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="CPU time to spend on one mutant")
    parser.add_argument(
        "--only", action="append", metavar="TEXT", help="draw from those whose name holds this"
    )
    options = parser.parse_args()

    pool = [
        mutant for folder in FOLDERS for path in sorted(folder.rglob("*.py")) for mutant in mutants_of(path)
    ]
    pool = [mutant for mutant in pool if any(text in mutant.name for text in options.only or [""])]
    sample = random.Random(options.seed).sample(pool, min(options.count, len(pool)))
    harmless = tomllib.loads(HARMLESS.read_text())
    gate, tracer = trace_gate()
    report(gate, tracer)
    # A case that fails already would kill every mutant.
    gate = [traced for traced in gate if not traced.failed]

    kills: Counter[tuple[Path, str]] = Counter()
    tally: Counter[str] = Counter()
    for mutant in sample:
        outcome, why = judge(mutant, _cases_for(mutant, gate, kills), options.seconds)
        kills[mutant.path, why] += outcome == "killed"
        if outcome == "survived" and mutant.name in harmless:
            outcome, why = "harmless", harmless[mutant.name]
        tally[outcome] += 1
        line = mutant.lines[-1] if mutant.lines else "import"
        print(f"{outcome:<9}{mutant.name}  [{mutant.path.name}:{line}; {why}]", flush=True)
    harmful = tally["killed"] + tally["survived"]
    print(f"Of {len(sample)} drawn from {len(pool)}, {tally['harmless']} are listed as harmless.")
    print(f"The gate killed {tally['killed']} of the other {harmful}.")
    return tally["killed"] >= REQUIRED_SHARE * harmful


if __name__ == "__main__":
    sys.exit(not main())
