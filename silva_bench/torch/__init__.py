"""The implicit layers for PyTorch."""

from silva_bench.constructions.beliefs import GaussianBelief, GaussianMessage
from silva_bench.constructions.config import SolverConfig
from silva_bench.errors import ConvergenceError, ConvergenceWarning, InputError
from silva_bench.solvers.status import SolveReport, Status
from silva_bench.torch.functions import (
    gmres,
    make_linear_dae_dataset,
    make_linear_ivp_dataset,
    silva_adversarial_residual_loss,
    solve_equilibrium,
)
from silva_bench.torch.modules import (
    DEQFactor,
    SILVABurgMirrorTransition,
    SILVAGraphConvectionDiffusion,
    SILVAImplicitDAEStep,
    SILVAPhysicsGuidedGraphDEQ,
    SILVAPhysicsInformedEquilibrium,
    SILVAPoissonMirrorEquilibrium,
    SILVAResidualDiscriminator,
)

__all__ = [
    "ConvergenceError",
    "ConvergenceWarning",
    "DEQFactor",
    "GaussianBelief",
    "GaussianMessage",
    "InputError",
    "SILVABurgMirrorTransition",
    "SILVAGraphConvectionDiffusion",
    "SILVAImplicitDAEStep",
    "SILVAPhysicsGuidedGraphDEQ",
    "SILVAPhysicsInformedEquilibrium",
    "SILVAPoissonMirrorEquilibrium",
    "SILVAResidualDiscriminator",
    "SolveReport",
    "SolverConfig",
    "Status",
    "gmres",
    "make_linear_dae_dataset",
    "make_linear_ivp_dataset",
    "silva_adversarial_residual_loss",
    "solve_equilibrium",
]
