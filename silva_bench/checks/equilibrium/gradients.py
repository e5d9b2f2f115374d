"""Derivatives of the root, in modes that claim to be exact."""

from collections.abc import Iterator
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.equilibrium.instance import START, FixedPoint, ordinary
from silva_bench.checks.instance import Layer, Result, converged, pullback
from silva_bench.checks.summaries import worst
from silva_bench.frameworks import Array, Arrays, Tree, tree_map
from silva_bench.records import DTYPES, Record
from silva_problems import FixedPointProblem
from silva_problems.fixed_points import affine, mixed_params, quadratic, saturating
from silva_reference.fixed_points import quadratic_hessian_product


@check("gradient", "fixed_point", form=FixedPointProblem, dtypes=DTYPES, modes=modes.exact, cross="modes")
def gradient(context: CheckContext) -> Iterator[Record]:
    """The gradient in each parameter block, and none in the start."""
    instance = FixedPoint.from_problem(context)
    result = instance.differentiate()
    yield from instance.judge_gradient("gradient", result)
    leak = float(np.linalg.norm(result["gradients"][START]) / np.linalg.norm(instance.cotangent))
    yield context.at_most(
        "gradient in the start", leak, instance.bound(1), "the start point leaks into the gradient"
    )


@check("solved-start-gradient", "fixed_point", modes=modes.exact, cross="modes")
def solved_start_gradient(context: CheckContext) -> Iterator[Record]:
    """The gradient when the solve starts at its root, where there are no iterations to differentiate."""
    instance = FixedPoint(context, *saturating(context.rng)).start_at_root()
    yield worst(instance.judge_gradient("gradient", instance.differentiate()))


@check("cotangent-scale", "fixed_point", modes=modes.exact, cross="modes")
def cotangent_scale(context: CheckContext) -> Iterator[Record]:
    """The gradient of a loss scaled by 1e-10, 1e10 and 0, and of one that ignores a row."""
    instance = FixedPoint(context, *saturating(context.rng))
    factors = {"1e-10": 1e-10, "1e10": 1e10, "0": 0.0, "0 in one row": np.array([[0.0], [1.0], [1.0]])}
    for name, factor in factors.items():
        yield worst(
            instance.judge_gradient(
                f"gradient of the loss times {name}", instance.differentiate(factor * instance.cotangent)
            )
        )


def _two_steps(context: CheckContext) -> dict[str, Any]:
    return {"max_iter": 2} | ({"backward_max_iter": 2} if context.offers("backward_max_iter") else {})


def _ordinary_gradient(context: CheckContext) -> Record:
    return worst(ordinary(context).judge())


@check("adjoint-budget", "fixed_point", modes=modes.loud_backward)
def adjoint_budget(context: CheckContext) -> Iterator[Record]:
    """Two adjoint iterations at contraction 0.99 give the right gradient or a clear failure."""
    instance = FixedPoint(context, *affine(context.rng, 0.99, "slow")).start_at_root()
    yield context.right_or_loud(
        "gradient",
        lambda: worst(instance.judge_gradient("gradient", instance.differentiate(**_two_steps(context)))),
        partial(_ordinary_gradient, context),
    )


@check("singular-jacobian", "fixed_point", modes=modes.loud_backward)
def singular_jacobian(context: CheckContext) -> Iterator[Record]:
    """The root of z^2 = x has no derivative at 0, so a finite gradient is wrong."""
    params = mixed_params(a=1, q=-1)
    instance = FixedPoint(context, params, np.zeros_like(params["x"]))

    def attempt() -> Record:
        in_x = instance.differentiate(**_two_steps(context))["gradients"]["x"]
        return context.holds("gradient", not np.isfinite(in_x).all(), "the gradient is finite")

    yield context.right_or_loud("gradient", attempt, partial(_ordinary_gradient, context))


def _quadratic_map(xp: Any, params: tuple[Array, ...], z: Array) -> Array:
    matrix, q, x = params
    # Nonlinear in x, so that even a first-order method leaves a graph, and with it a wrong answer.
    return z @ matrix.T + q * z * z + xp.sinh(x)


def _hessian_product(arrays: Arrays, layer: Layer, inputs: Tree, along: Tree) -> Tree:
    *params, z0 = inputs

    def loss(*params: Array) -> tuple[Array, Result]:
        z, result = layer(*params, z0)
        return arrays.xp.sum(z**2) / 2, result

    return arrays.hessian_product(loss, tuple(params), arrays.xp.ones_like(z0[0, 0]), along)


@check("second-derivative", "fixed_point", modes=modes.exact, optional=True)
def second_derivative(context: CheckContext) -> Iterator[Record]:
    """A Hessian-vector product through the root is right, or refused."""
    return _judge_hessian(context, _hessian_product)


def _hessian_product_in_scan(arrays: Arrays, layer: Layer, *inputs: Tree) -> Tree:
    import jax

    def scanned(*inputs: Array) -> tuple[Array, Result]:
        return jax.lax.scan(lambda z, _: layer(*inputs[:-1], z), inputs[-1], length=2)

    return _hessian_product(arrays, scanned, *inputs)


@check(
    "second-derivative-in-scan",
    "fixed_point",
    backends=("jax",),
    modes=modes.exact,
    subjects=lambda subject: subject.strict,
)
def second_derivative_in_scan(context: CheckContext) -> Iterator[Record]:
    """For strict subjects, the same inside `lax.scan`, where `lax.custom_root` alone gets it wrong."""
    return _judge_hessian(context, _hessian_product_in_scan)


def _judge_hessian(context: CheckContext, program: Any) -> Iterator[Record]:
    params, z0 = quadratic(context.rng)
    instance = FixedPoint(
        context, {"W": params["W"], "q": params["q"], "x": np.arcsinh(params["x"])}, z0, _quadratic_map
    )
    along = tuple(context.rng.normal(size=block.shape) for block in instance.params)
    result, product = instance.run(program, along)
    converged(result)
    expected = quadratic_hessian_product(instance.params, instance.reference.z, along)
    yield from context.compare_blocks(
        "second derivative", instance.of_params(product), instance.of_params(expected), instance.bound(2)
    )


@check("forward-mode", "fixed_point", modes=modes.exact, optional=True)
def forward_mode(context: CheckContext) -> Iterator[Record]:
    """A forward-mode derivative from a solved start is right, or refused."""
    instance = FixedPoint(context, *saturating(context.rng)).start_at_root()
    yield instance.judge_forward_mode()


def _mapped(arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array) -> Tree:
    return arrays.vmap(partial(pullback, arrays, layer))(inputs, cotangent)


@check("vmap", "fixed_point", backends=("jax",), modes=modes.exact, optional=True)
def vmap(context: CheckContext) -> Iterator[Record]:
    """jit of vmap of grad over an easy and a hard problem equals each problem's own answer."""
    both = [FixedPoint(context, *saturating(context.rng, contraction)) for contraction in (0.1, 0.9)]
    stacked = {name: np.stack([each.inputs[name] for each in both]) for name in both[0].inputs}
    start, cotangent = stacked.pop(START), np.stack([each.cotangent for each in both])
    result = FixedPoint(context, stacked, start).differentiate(cotangent, _mapped)
    for index, instance in enumerate(both):
        own = {
            name: tree_map(itemgetter(index), result[name]) for name in ("output", "cotangent", "gradients")
        }
        yield instance.judge_value(f"root {index}", own)
        yield worst(instance.judge_gradient(f"gradient {index}", own))


def _backward_again(arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array) -> Tree:
    def already_pulled_back(*inputs: Array) -> tuple[Array, Result]:
        z, result = layer(*inputs)
        z.backward(arrays.xp.ones_like(z), retain_graph=True)
        for block in inputs:
            block.grad = None
        return z, result

    return arrays.pullback(already_pulled_back, inputs, cotangent)


def _backward_later(arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array) -> Tree:
    def followed_by_another(*inputs: Array) -> tuple[Array, Result]:
        first = layer(*inputs)
        layer(*(block / 2 for block in inputs))
        return first

    return arrays.pullback(followed_by_another, inputs, cotangent)


@check("backward-order", "fixed_point", backends=("torch",), modes=modes.solves, optional=True)
def backward_order(context: CheckContext) -> Iterator[Record]:
    """The gradient is the same after another solve in between, and on a second backward pass."""
    instance = FixedPoint(context, *saturating(context.rng))
    gradients = instance.differentiate()["gradients"]
    first = {name: gradients[name] for name in instance.judged()}
    for name, program in (("after another solve", _backward_later), ("on a second pass", _backward_again)):
        again = instance.differentiate(program=program)["gradients"]
        yield worst(context.compare_blocks(f"gradient {name}", again, first, instance.bound(1)))
