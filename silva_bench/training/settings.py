"""What a training run may vary. Nothing here imports NumPy or a framework."""

import math
from dataclasses import dataclass, replace

from silva_bench.errors import InputError, require_choice

POLICIES = ("implicit", "jfb", "shine", "phantom", "neumann", "unrolled")
OBJECTIVES = ("squared", "adversarial")
DEFAULT_STEPS = {"least-squares": 600, "bfgs": 2000, "adam": 2000}
DAE_FIT_STEPS = 200
MAX_STEPS = 10_000_000
MAX_WIDTH = 512
MAX_POINTS = 10_000
# SciPy's least squares and BFGS both hold dense matrices over the weights.
MAX_DENSE_WEIGHTS = 2500
MAX_JACOBIAN_ENTRIES = 20_000_000


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A zero or "auto" is filled in by `completed`."""

    backward: str = "implicit"
    objective: str = "squared"
    optimiser: str = "auto"
    steps: int = 0
    width: int = 0
    points: int = 32
    jacobian_weight: float = 0.0
    learning_rate: float = 0.01

    def completed(self, outputs: int) -> "Settings":
        """Validated, with the defaults for a problem of `outputs` components."""
        require_choice("backward policy", self.backward, POLICIES)
        require_choice("objective", self.objective, OBJECTIVES)
        require_choice("optimiser", self.optimiser, ["auto", *DEFAULT_STEPS])
        if not 0 <= self.jacobian_weight < math.inf:
            raise InputError(f"--jacobian-weight must be finite and at least 0, not {self.jacobian_weight}")
        if not 0 < self.learning_rate < math.inf:
            raise InputError(f"--learning-rate must be finite and above 0, not {self.learning_rate}")
        optimiser = self._best_optimiser() if self.optimiser == "auto" else self.optimiser
        if self.objective == "adversarial" and optimiser != "adam":
            raise InputError("the adversarial objective moves as it is trained; it needs --optimiser adam")
        if self.jacobian_weight and optimiser == "least-squares":
            raise InputError("least-squares has no Jacobian term; use --optimiser bfgs or adam")
        width = self.width or max(5, outputs)
        weights = width * (width + 3 + outputs) + outputs
        entries = weights * (self.points + 1) * outputs if optimiser == "least-squares" else 0
        if optimiser != "adam" and weights > MAX_DENSE_WEIGHTS:
            raise InputError(
                f"{optimiser} takes at most {MAX_DENSE_WEIGHTS:,} weights, not {weights:,}; "
                "use --optimiser adam or a smaller --width"
            )
        if entries > MAX_JACOBIAN_ENTRIES:
            raise InputError(
                f"{optimiser} takes at most {MAX_JACOBIAN_ENTRIES:,} Jacobian entries, not {entries:,}; "
                "use --optimiser adam or a smaller --width or --points"
            )
        return replace(self, optimiser=optimiser, width=width, steps=self.steps or DEFAULT_STEPS[optimiser])

    def _best_optimiser(self) -> str:
        # Trust regions and line searches stall unless the gradient is that of the loss.
        if self.objective == "adversarial" or self.backward not in ("implicit", "unrolled"):
            return "adam"
        return "bfgs" if self.jacobian_weight else "least-squares"

    def for_dae_fit(self) -> "Settings":
        """A fit has no network and one gradient, the implicit one."""
        if replace(self, steps=0) not in (Settings(), Settings(optimiser="bfgs")):
            raise InputError(
                "a DAE fit uses BFGS on the implicit gradient; of the training options it takes --steps"
            )
        return replace(self, optimiser="bfgs", steps=self.steps or DAE_FIT_STEPS)
