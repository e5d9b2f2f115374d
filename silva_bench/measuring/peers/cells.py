"""The cells of the peers table. The held-out ones have other sizes, seeds and transitions."""

from silva_bench.measuring.workloads.base import Workload
from silva_bench.measuring.workloads.dae import Rollout
from silva_bench.measuring.workloads.equilibrium import Equilibrium
from silva_bench.measuring.workloads.ode import Ode
from silva_bench.measuring.workloads.physics import Physics

STANDARD: tuple[Workload, ...] = (
    Physics("physics-mlp", 8, 20),
    Physics("physics-mlp", 8, 1000),
    Physics("physics-mlp", 64, 128),
    Physics("physics-mlp", 64, 1000),
    Physics("physics-mlp", 256, 100),
    Physics("physics-mlp", 1024, 20),
    Equilibrium("tanh-0.3", 32, 1),
    Equilibrium("tanh-0.9", 32, 256),
    Equilibrium("tanh-0.99", 128, 16),
    Equilibrium("tanh-symmetric-0.9", 512, 64),
    Equilibrium("tanh-symmetric-0.99", 512, 64),
    Equilibrium("tanh-0.3", 1024, 256),
    Rollout("dae-tanh", 2, 1),
    Rollout("dae-tanh", 2, 64, tableau="gauss-2"),
    Rollout("dae-tanh", 32, 8, tableau="gauss-2"),
    Rollout("dae-tanh-stiff", 32, 64),
    Rollout("dae-tanh-stiff", 200, 1),
    Rollout("dae-tanh", 200, 8, steps=10),
    Ode("ode-robertson", 3, 1),
    Ode("ode-hires", 8, 1),
    Ode("ode-van-der-pol", 2, 1),
    Ode("ode-allen-cahn", 64, 1),
    Physics("physics-gated", 12, 50, seed=1),
    Physics("physics-gated", 96, 200, seed=2),
    Physics("physics-gated", 640, 30, seed=3),
    Equilibrium("sine-0.6", 48, 5, seed=4),
    Equilibrium("sine-symmetric-0.97", 200, 24, seed=5),
    Equilibrium("sine-0.8", 768, 40, seed=6),
    Rollout("dae-sin-stiff", 6, 3, seed=7, steps=30),
    Rollout("dae-sin", 20, 40, seed=8, tableau="gauss-2", step_size=0.04),
    Rollout("dae-sin-damped", 120, 4, seed=9, steps=12, step_size=0.1, alias="sin-radau-iia-3"),
)

HELD_OUT: tuple[Workload, ...] = (
    Physics("physics-wave", 20, 300, seed=10),
    Physics("physics-wave", 384, 64, seed=11),
    Physics("physics-ring", 160, 120, seed=12),
    Equilibrium("arctan-0.7", 80, 100, seed=13),
    Equilibrium("arctan-0.95", 400, 32, seed=14),
    Equilibrium("ring-0.85", 600, 12, seed=15),
    Rollout("dae-arctan", 12, 16, seed=16, tableau="gauss-3", steps=25),
    Rollout("dae-arctan-stiff", 90, 24, seed=17, steps=15),
    Rollout("dae-reaction-diffusion", 50, 6, seed=18, alias="reaction-diffusion"),
    Ode("ode-relaxing", 24, 1, seed=19),
    Ode("ode-oregonator", 12, 1, seed=20),
)

REALISTIC: tuple[Workload, ...] = (
    Equilibrium("trained-dense", 128, 64),
    Equilibrium("trained-conv", 16, 64),
    Equilibrium("trained-attention", 32, 64),
    Equilibrium("dense-block", 64, 32),
    Equilibrium("dense-block", 256, 128),
    Equilibrium("conv-block", 16, 4),
    Equilibrium("conv-block", 32, 16),
    Equilibrium("attention-block", 32, 8),
    Equilibrium("attention-block", 128, 16),
)

REALISTIC_HELD_OUT: tuple[Workload, ...] = (
    Equilibrium("trained-residual-dense", 96, 128, seed=19),
    Equilibrium("trained-residual-conv", 24, 32, seed=20),
    Equilibrium("trained-residual-attention", 48, 32, seed=21),
)

CELLS = {cell.label: cell for cell in STANDARD + HELD_OUT + REALISTIC + REALISTIC_HELD_OUT}


def table_of(held_out: bool = False, realistic: bool = False) -> tuple[Workload, ...]:
    others, realistic_cells = (HELD_OUT, REALISTIC_HELD_OUT) if held_out else (STANDARD, REALISTIC)
    return realistic_cells if realistic else others + realistic_cells


def usual_dtype(cell: Workload) -> str:
    return "float32" if cell in REALISTIC + REALISTIC_HELD_OUT else "float64"
