"""Derivatives of `ode_solve`, where they are most often wrong."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.instance import Instance
from silva_bench.checks.ode.instance import InitialValueProblem, adaptive, fixed_step, reverse_mode
from silva_bench.checks.summaries import worst
from silva_bench.records import Record, Verdict
from silva_bench.subjects.modes import CONTINUOUS_ADJOINT, Mode
from silva_problems.ode_families import forced_params
from silva_reference.implicit import DIFFERENCE_STEP, STENCIL

# Several turns within the span, as a linearised system about its rest point may well make.
RESTLESS = np.array([[-0.5, 6.0], [-5.0, -0.25]])
# Backwards, the longest interval between outputs multiplies an error by exp(36).
DECAY = 60.0
AT_REST = "steps that are chosen for a state that does not move are too long for its derivatives"


@check("each-output", "ode_solve", modes=reverse_mode, cross="modes")
def each_output(context: CheckContext) -> Iterator[Record]:
    """The gradient of a loss on one output alone: the start, one in the middle, and the last."""
    problem = InitialValueProblem(context)
    cotangent = problem.cotangent
    for name, index in (("first", 0), ("middle", 2), ("last", -1)):
        problem.cotangent = np.zeros_like(cotangent)
        problem.cotangent[index] = cotangent[index]
        yield _gradient(problem, f"gradient of the {name} output")


def _gradient(problem: InitialValueProblem, quantity: str) -> Record:
    return worst(
        problem.converging(lambda each: each.judge_gradient("gradient", each.differentiate())), quantity
    )


@check("loss-scale", "ode_solve", modes=reverse_mode, cross="modes")
def loss_scale(context: CheckContext) -> Iterator[Record]:
    """The gradient of a loss scaled by 1e-10 and by 1e10."""
    problem = InitialValueProblem(context)
    cotangent = problem.cotangent
    for factor in (1e-10, 1e10):
        problem.cotangent = factor * cotangent
        yield _gradient(problem, f"gradient of the loss times {factor:g}")


@check("at-rest", "ode_solve", cross="modes")
def at_rest(context: CheckContext) -> Iterator[Record]:
    """A start at zero or at a steady state stays there, and has the gradient of the linearised system."""
    # Longer fixed steps would not resolve the faster one.
    linear = RESTLESS if adaptive(context.mode) else RESTLESS / 4
    # Both have the Jacobian `linear`, and no rate at all: at y = (1, 1), Ay + Qy^2 = (A + Q)y.
    balancing = np.diag(linear.sum(axis=1))
    steady = forced_params(linear - 2 * balancing, balancing)
    for label, params, y0 in (("zero", forced_params(linear, 0.25), 0.0), ("steady state", steady, 1.0)):
        states, *derivatives = InitialValueProblem(context, params, np.full(2, y0)).judge(label)
        yield states
        record = worst(derivatives, f"{label}: gradient")
        explained = record.verdict == Verdict.FAIL and adaptive(context.mode) and "differs" in record.message
        yield replace(record, message=f"{record.message}; {AT_REST}") if explained else record


@check("fast-decay", "ode_solve", modes=modes.both(adaptive, reverse_mode), cross="modes")
def fast_decay(context: CheckContext) -> Iterator[Record]:
    """A state that decays at rate 60 cannot be retraced: its gradient is right, or a clear failure."""
    params = forced_params([[-DECAY, 1.0], [0.5, -1.0]], amplitude=[DECAY, 0.5])
    problem, ordinary = InitialValueProblem(context, params), InitialValueProblem(context)
    # The gradient in an output time is the rate there, whose error is the state's times the rate of decay.
    names = [*params, "y0"]
    yield context.right_or_loud(
        "gradient",
        lambda: worst(problem.judge_gradient("gradient", problem.differentiate(), names)),
        lambda: worst(ordinary.judge_gradient("gradient", ordinary.differentiate(), names)),
    )


def _discrete_adjoint(mode: Mode) -> bool:
    return fixed_step(mode) and reverse_mode(mode) and CONTINUOUS_ADJOINT not in mode.traits


@check("scheme-derivative", "ode_solve", modes=_discrete_adjoint, cross="modes")
def scheme_derivative(context: CheckContext) -> Iterator[Record]:
    """With long fixed steps, a discrete adjoint gives the derivative of the solver's own states."""
    problem = InitialValueProblem(context, substeps=1)
    inputs, gradients = problem.inputs, problem.differentiate()["gradients"]
    # Differences divide the error of an implicit step's own solve by their step.
    bound = context.bound(problem.condition, 1, tol=context.tol / DIFFERENCE_STEP)
    for name, along in problem.direction().items():
        slope = 0.0
        for shift, weight in STENCIL:
            problem.inputs = inputs | {name: inputs[name] + shift * DIFFERENCE_STEP * along}
            slope += weight / DIFFERENCE_STEP * np.sum(problem.cotangent * problem.solve()["output"])
        size = float(np.linalg.norm(along) * np.linalg.norm(problem.cotangent))
        yield context.compare(
            f"gradient in {name}", np.sum(gradients[name] * along), slope, bound, floor=size
        )


@check("second-derivative", "ode_solve", modes=reverse_mode, optional=True, cross="modes", shared=True)
def second_derivative(context: CheckContext) -> Iterator[Record]:
    """A Hessian-vector product in the parameters and the start is right, or refused."""
    yield from InitialValueProblem(context, in_times=False).converging(Instance.judge_second_derivative)


@check("forward-mode", "ode_solve", optional=True, cross="modes")
def forward_mode(context: CheckContext) -> Iterator[Record]:
    """A forward-mode derivative is right, or refused."""
    yield from InitialValueProblem(context).converging(lambda each: [each.judge_forward_mode()])
