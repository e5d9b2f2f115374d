"""The adversarial residual objective: two losses, and where the gradient of each may go."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.instance import Blocks, Instance
from silva_bench.records import DTYPES, Record
from silva_problems.layers import DISCRIMINATOR_PARAMETERS, AdversarialProblem, discriminator
from silva_problems.registry import numpy_namespace
from silva_reference.adversarial import discriminator_loss, generator_loss
from silva_reference.implicit import Solve

NOISE, NOISY_SAMPLES = 0.3, 4000
# Standard errors; a right implementation exceeds it about once in 500 million tries.
SIGNIFICANCE = 6


def _call(xp: Any, function: Any, inputs: Blocks, fixed: tuple, *, tol: float, instance_noise: float) -> Any:
    params = tuple(inputs[name] for name in DISCRIMINATOR_PARAMETERS)
    options = {"reference": inputs.get("reference"), "instance_noise": instance_noise}
    result = function(partial(discriminator, xp), params, inputs["residual"], **options)
    return xp.stack([result["generator"], result["discriminator"]]), result


def _losses(real_logits: np.ndarray, fake_logits: np.ndarray) -> np.ndarray:
    return np.array([generator_loss(fake_logits), discriminator_loss(real_logits, fake_logits)])


def _model(solve: Solve, *inputs: np.ndarray) -> np.ndarray:
    count = len(DISCRIMINATOR_PARAMETERS)
    residual, reference = (*inputs[count:], np.zeros_like(inputs[count]))[:2]
    return _losses(
        *(discriminator(numpy_namespace(), inputs[:count], batch) for batch in (reference, residual))
    )


def _judge(context: CheckContext, label: str, inputs: Blocks) -> Iterator[Record]:
    instance = Instance(context, _call, _model, inputs, instance_noise=0.0)
    of_generator, of_discriminator = np.eye(2)
    result = instance.differentiate(of_generator)
    yield instance.judge_value(f"{label}value", result)
    expected = instance.reference.gradient(of_generator, ["residual"])
    yield from context.compare_blocks(
        f"{label}gradient of generator", result["gradients"], expected, instance.bound()
    )
    leaked = instance.reference.gradient(of_discriminator)
    expected = {name: leaked[name] for name in DISCRIMINATOR_PARAMETERS} | {
        "residual": 0 * leaked["residual"]
    }
    yield from context.compare_blocks(
        f"{label}gradient of discriminator",
        instance.differentiate(of_discriminator)["gradients"],
        expected,
        instance.bound(),
        lambda: {"the discriminator's loss reaches the model": leaked},
    )
    residual = instance.inputs["residual"]
    direct = {
        "mean_squared_residual": np.sum(residual**2) / len(residual),
        "max_residual": np.abs(residual).max(),
    }
    for name, value in direct.items():
        if name in result:
            yield context.compare(f"{label}{name}", result[name], value, instance.bound())


@check("losses", "adversarial_loss", form=AdversarialProblem, dtypes=DTYPES)
def losses(context: CheckContext) -> Iterator[Record]:
    """Both losses, with and without a reference; only the generator's gradient reaches the residual."""
    drawn = context.problem.draw(context.rng)
    yield from _judge(context, "", drawn)
    del drawn["reference"]
    yield from _judge(context, "no reference: ", drawn)


@check("overflow", "adversarial_loss", form=AdversarialProblem, dtypes=DTYPES)
def overflow(context: CheckContext) -> Iterator[Record]:
    """Logits of -1e4 and 1e4 give finite, right losses and gradients."""
    drawn = context.problem.draw(context.rng)
    for name in ("residual", "reference"):
        drawn[name][:, 0] = np.resize([1.0, -1.0], len(drawn[name]))
    yield from _judge(context, "", drawn | {"direct": np.array([[1e4], [0.0]])})


@check("instance-noise", "adversarial_loss", form=AdversarialProblem)
def instance_noise(context: CheckContext) -> Iterator[Record]:
    """Independent noise of the given standard deviation is added to the reference and to the residual."""
    drawn, zeros = context.problem.draw(context.rng), np.zeros((NOISY_SAMPLES, 2))
    # This discriminator's logit is its input's first component, and so the noise itself.
    drawn |= {"output": 0 * drawn["output"], "direct": np.eye(2, 1), "residual": zeros, "reference": zeros}
    result = Instance(context, _call, _model, drawn, instance_noise=NOISE).evaluate()
    for name in ("real_logits", "fake_logits"):
        mean, deviation = np.mean(result[name]), np.std(result[name])
        score = max(abs(mean), np.sqrt(2) * abs(deviation - NOISE)) * np.sqrt(NOISY_SAMPLES) / NOISE
        message = f"the noise has mean {mean:.3f} and standard deviation {deviation:.3f}, not 0 and {NOISE}"
        yield context.at_most(f"noise in {name}, in standard errors", score, SIGNIFICANCE, message)
    correlation = np.corrcoef(np.ravel(result["real_logits"]), np.ravel(result["fake_logits"]))[0, 1]
    score = abs(correlation) * np.sqrt(NOISY_SAMPLES)
    yield context.at_most("shared noise, in standard errors", score, SIGNIFICANCE, "both get the same noise")
    expected = _losses(result["real_logits"], result["fake_logits"])
    yield context.compare("losses of the noisy logits", result["output"], expected, context.bound(tol=0))


def _call_network(xp: Any, function: Any, inputs: Blocks, fixed: tuple, *, tol: float) -> Any:
    residual, *blocks = inputs.values()
    result = function(tuple(zip(blocks[::2], blocks[1::2], strict=True)), residual)
    return result["output"], result


@check("built-in-discriminator", "discriminator_logits")
def built_in_discriminator(context: CheckContext) -> Iterator[Record]:
    """The built-in discriminator's logits, and their gradient in the residual and in each weight."""

    def model(solve: Solve, residual: np.ndarray, *blocks: np.ndarray) -> np.ndarray:
        first, first_bias, second, second_bias, last, last_bias = blocks
        return np.tanh(np.tanh(residual @ first.T + first_bias) @ second.T + second_bias) @ last.T + last_bias

    inputs = {"residual": context.rng.normal(size=(5, 2))}
    for name, shape in {"first": (3, 2), "second": (3, 3), "last": (1, 3)}.items():
        inputs |= {
            name: context.rng.uniform(-1, 1, shape),
            f"{name} bias": context.rng.uniform(-1, 1, shape[0]),
        }
    yield from Instance(context, _call_network, model, inputs).judge()
