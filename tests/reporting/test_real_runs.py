"""Every producer's own records reach their figures, so a change to their details cannot go unnoticed."""

from silva_bench.cli import main

COMMANDS = (
    "verify --check jfb --check shine-refinement --mode jfb --mode shine",
    "verify --check order --mode gauss-2 --mode gauss-3",
    "bench --problem ring-0.5 --study width --mode auto --mode jfb --width 8 --width 16",
    "bench --study tolerance --study iterations --mode picard --width 8",
    "train reaction-diffusion --problem linear-ivp --steps 2",
)
FIGURES = (
    "time-against-width",
    "memory-against-width",
    "memory-against-iteration-budget",
    "solvers-error-against-time",
    "tableaux-error-against-work",
    "order-on-even-steps",
    "gradient-error-against-contraction",
    "shine-gradient-error-against-refinement",
    "gradient-error-against-time",
    "true-error-during-training",
    "loss-during-training",
    "solution-beside-its-reference",
    "error-over-space-and-time",
)


def test_real_runs_fill_their_sections(tmp_path, report):
    runs = [tmp_path / f"run{number}" for number in range(len(COMMANDS))]
    for command, run in zip(COMMANDS, runs, strict=True):
        main([*command.split(), "--subject", "torch", "--dtype", "float64", "--jobs", "1", "--out", str(run)])
    out = report(*runs)
    assert [name for name in FIGURES if not list(out.glob(f"figures/{name}-*.svg"))] == []
