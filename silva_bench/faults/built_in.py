"""Faults in the built-in physics transition, the Burg step, the discriminator and the example problems."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from silva_bench.faults import control, plant_class
from silva_bench.faults.newton import Newton, identity, row_jacobians


class Prediction(Newton):
    sign = 1

    def physics_prediction(
        self, weights: Mapping[str, Tensor], times: Tensor, *, state_scale: float, **limits: Any
    ) -> dict[str, Tensor]:
        def layer(name: str, inputs: Tensor) -> Tensor:
            return inputs @ weights[name].T + weights[f"{name}_bias"]

        def transition(z: Tensor, times: Tensor = times) -> Tensor:
            return (
                layer("source", times) + self.sign * state_scale * layer("outer", layer("inner", z).tanh())
            ).tanh()

        root = self.root(
            lambda z: z - transition(z), times.new_zeros(len(times), len(weights["source"])), **limits
        )
        z = root.value
        in_time = row_jacobians(lambda times: transition(z, times), times)
        rate = torch.linalg.solve(identity(z) - row_jacobians(transition, z), in_time)[..., 0]
        return {
            "prediction": layer("readout", z),
            "time_derivative": rate @ weights["readout"].T,
            "converged": root.converged,
        }


control("plain-prediction", physics_prediction=Prediction().physics_prediction, strict=True)


@plant_class("built-in-transition-sign", "physics_prediction")
class StateSubtracted(Prediction):
    """The state's term is subtracted. The layer still trains, but stored weights mean something else."""

    sign = -1


class BurgStep:
    def mirror_step(
        self,
        operator: Tensor,
        observation: Tensor,
        regularizer_gradient: Callable[..., Tensor],
        params: Any,
        x: Tensor,
        *,
        step_size: float,
    ) -> dict[str, Tensor]:
        slope = (1 - observation / (x @ operator.T)) @ operator + regularizer_gradient(params, x)
        return {"output": self.move(x, step_size * slope)}

    def move(self, x: Tensor, change: Tensor) -> Tensor:
        return x / (1 + x * change)


control("plain-burg-step", mirror_step=BurgStep().mirror_step, strict=True)


@plant_class("mirror-step-is-exponential", "mirror_step")
class Exponential(BurgStep):
    """Takes the entropy's mirror step, which has the same equilibria as Burg's."""

    def move(self, x: Tensor, change: Tensor) -> Tensor:
        return x * (-change).exp()


class Discriminator:
    def discriminator_logits(self, layers: Any, residual: Tensor) -> dict[str, Tensor]:
        for weight, bias in layers[:-1]:
            residual = (residual @ weight.T + bias).tanh()
        return {"output": self.finish(torch.nn.functional.linear(residual, *layers[-1]))}

    def finish(self, logits: Tensor) -> Tensor:
        return logits


control("plain-discriminator", discriminator_logits=Discriminator().discriminator_logits, strict=True)


@plant_class("discriminator-gives-probabilities", "discriminator_logits")
class Probabilities(Discriminator):
    """Ends in a sigmoid, though the loss takes logits."""

    def finish(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()


class Examples:
    rate = -0.5

    def example_problems(self, y: Tensor, z: Tensor) -> dict[str, Tensor]:
        times = torch.arange(21, dtype=y.dtype, device=y.device) / 10
        decay = (self.rate * times).exp()[:, None]
        return {
            "ode_times": times[:, None],
            "target": decay,
            "initial_state": decay[:1],
            "ode_dynamics": -y / 2,
            "dae_times": times[:11],
            "differential": decay[:11],
            "algebraic": decay[:11] / 2,
            "dae_dynamics": z - y,
            "constraint": z - y / 2,
        }


control("plain-examples", example_problems=Examples().example_problems, strict=True)


@plant_class("example-solves-another-equation", "example_problems")
class OtherRate(Examples):
    """The stored solution is exp(-t), which does not solve the equations that come with it."""

    rate = -1.0
