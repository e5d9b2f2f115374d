"""Judge `check_gradient` on every variant whose name holds one of the given words, and measure its cost."""

import sys
import time

import jax

from silva_bench import check_gradient

from . import held_out, on_jax, on_torch

MOST_STEPS = 100
"""What a check may cost in training steps, where it finds a transition."""


def cpu_seconds(run):
    began = time.process_time()
    return run(), time.process_time() - began


def main(words):
    shortfalls = 0
    check_gradient(*on_torch.VARIANTS[0].prepared())  # imports are no part of a check's cost
    print(f"{'variant':44} {'true':>8} {'.error':>8} {'verdict':12} {'cause':14} {'seconds':>7} {'steps':>6}")
    for variant in (*on_torch.VARIANTS, *on_jax.VARIANTS, *held_out.VARIANTS):
        if words and not any(word in f"{variant.framework} {variant.name}" for word in words):
            continue
        true = variant.true_error()
        with jax.enable_x64(variant.x64):
            loss, params = variant.prepared()
            result, seconds = cpu_seconds(lambda: check_gradient(loss, params))  # noqa: B023
        steps = float("nan")
        if variant.has_transition:
            step = variant.training_step()
            steps = seconds / sorted(cpu_seconds(step)[1] for _ in range(5))[2]
        missed = variant.shortfalls(result, true) + ["cost"] * (steps > MOST_STEPS)
        shortfalls += bool(missed)
        print(
            f"{variant.name:44} {true:8.2g} {result.error:8.2g} {result.verdict:12} {result.cause or '':14} "
            f"{seconds:7.2f} {steps:6.0f} {' '.join(missed)}",
            flush=True,
        )
    print(f"{shortfalls} fall short")
    return int(shortfalls > 0)


sys.exit(main(sys.argv[1:]))
