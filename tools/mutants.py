"""Change the solvers and constructions at random, and see whether the gate notices.

docs/checks.md describes the method. An interrupted run resumes, as long as no source has changed.
"""

import argparse
import gc
import hashlib
import json
import multiprocessing
import os
import random
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from pathlib import Path

from tools import scoring
from tools.hunting import Finding, Hunter
from tools.layer_tests import traced_tests
from tools.mutations import Mutant, Reach, mutants_of
from tools.trials import FOLDERS, ROOT, SOURCES, STORE, corpus_trials, digest, gate_trials, lazy_imports

# Besides the mutated folders, these read their constants.
READERS = ("backends/*.py", "torch/*.py", "constructors.py", "interface.py")
FORK = multiprocessing.get_context("fork")


def _files(folders: list[Path]) -> list[Path]:
    return [path for folder in folders for path in sorted(folder.rglob("*.py"))]


def _trace(kind: str, seed: int) -> str:
    trials = {"gate": gate_trials, "corpus": partial(corpus_trials, seed), "tests": traced_tests}[kind]()
    seconds = [trial.seconds for trial in trials if trial.passed]
    left_out = len(trials) - len(seconds)
    return f"{kind}: {len(seconds)} trials in {sum(seconds):.0f} CPU-seconds; {left_out} fail or are too slow"


@cache
def _hunter(seed: int) -> Hunter:
    for module in lazy_imports():
        # Some names are made by other modules as they run.
        with suppress(ImportError):
            import_module(module)
    readers = [path for pattern in READERS for path in (ROOT / "silva_bench").glob(pattern)]
    hunter = Hunter(gate_trials(), [corpus_trials(seed), traced_tests()], Reach(_files(FOLDERS) + readers))
    # Or each fork would copy every page that the collector visits.
    gc.freeze()
    return hunter


def _decide(mutant: Mutant, seed: int, known_to_matter: bool) -> tuple[Finding, float]:
    def cpu_seconds() -> float:
        return sum(os.times()[:4])

    started = cpu_seconds()
    return _hunter(seed)(mutant, known_to_matter), cpu_seconds() - started


def _findings(
    sample: list[Mutant], seed: int, jobs: int, harmful: set[str]
) -> Iterator[tuple[Mutant, Finding]]:
    sources = hashlib.sha256("".join(map(digest, _files(SOURCES))).encode()).hexdigest()[:12]
    journal = STORE / f"findings-{seed}-{sources}.jsonl"
    entries = [*map(json.loads, journal.read_text().splitlines())] if journal.exists() else []
    known = {(name, matters): Finding(*finding) for name, matters, finding, _ in entries}
    keys = {mutant: (mutant.name, mutant.name in harmful) for mutant in sample}
    yield from ((mutant, known[key]) for mutant, key in keys.items() if key in known)
    left = [mutant for mutant, key in keys.items() if key not in known]
    if not left:
        return
    # Tracing starts threads and fills caches, which must not be there when a mutant is forked.
    with ProcessPoolExecutor(jobs, FORK) as pool:
        print(*pool.map(_trace, ["gate", "corpus", "tests"], [seed] * 3), sep="\n", flush=True)
    _hunter(seed)
    with ProcessPoolExecutor(jobs, FORK) as pool, journal.open("a") as lines:
        decided = pool.map(_decide, left, [seed] * len(left), [keys[mutant][1] for mutant in left])
        for mutant, (finding, seconds) in zip(left, decided, strict=True):
            print(json.dumps([*keys[mutant], finding, round(seconds, 1)]), file=lines, flush=True)
            yield mutant, finding


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200, help="mutants to draw")
    parser.add_argument("--seed", type=int, default=0, help="of the sample and of the corpus")
    parser.add_argument("--jobs", type=int, default=1, help="mutants to decide at a time")
    parser.add_argument("--only", action="append", metavar="TEXT", help="draw from names that hold this")
    parser.add_argument("--docs", action="store_true", help="put the result into docs/checks.md")
    options = parser.parse_args()

    pool = [mutant for path in _files(FOLDERS) for mutant in mutants_of(path)]
    pool = [mutant for mutant in pool if any(text in mutant.name for text in options.only or [""])]
    sample = random.Random(options.seed).sample(pool, min(options.count, len(pool)))
    labels, findings = scoring.read_labels(), {}
    for mutant, finding in _findings(sample, options.seed, options.jobs, set(labels.harmful)):
        findings[mutant] = finding
        print(f"{finding.outcome:<10}{mutant.name}  [{mutant.path.name}:{mutant.line}; {finding.evidence}]")
        sys.stdout.flush()
    score = scoring.Score(findings, labels)
    summary = score.summary(f"{len(sample)} of {len(pool):,} mutants, drawn with `--seed {options.seed}`")
    print(f"\n{summary}")
    if options.docs:
        scoring.put_in_docs(summary)
    if unlabelled := score.unlabelled():
        (path := STORE / "unlabelled.toml").write_text(unlabelled)
        print(f"Survivors with no label count as missed. Move them from {path} to {scoring.LABELS}.")
    return score.is_enough


if __name__ == "__main__":
    sys.exit(not main())
