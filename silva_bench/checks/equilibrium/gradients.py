"""Derivatives of the root, in modes that claim to be exact."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.answers import Solve, backward, claimed, forward, unpack
from silva_bench.checks.catalogue import check
from silva_bench.checks.equilibrium.posed import Posed
from silva_bench.checks.trial import Trial, describe, worst
from silva_bench.frameworks import Array, Arrays
from silva_bench.records import DTYPES, Record, Verdict
from silva_problems import FixedPointProblem
from silva_problems.fixed_points import affine, mixed_params, quadratic, saturating
from silva_reference.fixed_points import quadratic_hessian_product


@check("gradient", "fixed_point", form=FixedPointProblem, dtypes=DTYPES, modes=modes.exact, cross="modes")
def gradient(trial: Trial) -> Iterator[Record]:
    """The gradient in each parameter block, and none in the start."""
    posed = Posed.from_problem(trial)
    answer = posed.differentiate()
    yield from posed.judge_gradient("gradient", answer)
    leak = float(np.linalg.norm(answer["gradient in given"]) / np.linalg.norm(posed.cotangent))
    yield trial.at_most(
        "gradient in the start", leak, posed.bound(1), "the start point leaks into the gradient"
    )


@check("solved-start-gradient", "fixed_point", modes=modes.exact, cross="modes")
def solved_start_gradient(trial: Trial) -> Iterator[Record]:
    """The gradient when the solve starts at its root, where there are no iterations to differentiate."""
    posed = Posed(trial, *saturating(trial.rng)).start_at_root()
    yield worst(posed.judge_gradient("gradient", posed.differentiate()))


@check("cotangent-scale", "fixed_point", modes=modes.exact, cross="modes")
def cotangent_scale(trial: Trial) -> Iterator[Record]:
    """The gradient of a loss scaled by 1e-10, 1e10 and 0, and of one that ignores a row."""
    posed = Posed(trial, *saturating(trial.rng))
    unit = posed.cotangent
    factors = {"1e-10": 1e-10, "1e10": 1e10, "0": 0.0, "0 in one row": np.array([[0.0], [1.0], [1.0]])}
    for name, factor in factors.items():
        posed.cotangent = factor * unit
        yield worst(posed.judge_gradient(f"gradient of the loss times {name}", posed.differentiate()))


def _two_steps(trial: Trial) -> dict[str, int]:
    return {"max_iter": 2} | ({"backward_max_iter": 2} if trial.offers("backward_max_iter") else {})


@check("adjoint-budget", "fixed_point", modes=modes.loud_backward)
def adjoint_budget(trial: Trial) -> Iterator[Record]:
    """Two adjoint iterations at contraction 0.99 give the right gradient or a clear failure."""
    posed = Posed(trial, *affine(trial.rng, 0.99, "slow")).start_at_root()
    yield trial.right_or_loud(
        "gradient", lambda: worst(posed.judge_gradient("gradient", posed.differentiate(**_two_steps(trial))))
    )


@check("singular-jacobian", "fixed_point", modes=modes.loud_backward)
def singular_jacobian(trial: Trial) -> Iterator[Record]:
    """The root of z^2 = x has no derivative at 0, so a finite gradient is wrong."""
    params = mixed_params(a=1, q=-1)
    posed = Posed(trial, params, np.zeros_like(params["x"]))

    def attempt() -> Record:
        in_x = posed.named(posed.differentiate(**_two_steps(trial))["gradients"])["x"]
        return trial.holds("gradient", not np.isfinite(in_x).all(), "the gradient is finite")

    yield trial.right_or_loud("gradient", attempt)


def _quadratic_map(xp: Any, params: tuple[Array, ...], z: Array) -> Array:
    matrix, q, x = params
    # Nonlinear in x, so that even a first-order method leaves a graph, and with it a wrong answer.
    return z @ matrix.T + q * z * z + xp.sinh(x)


def _hessian_product(
    arrays: Arrays, solve: Solve, params: Any, z0: Array, along: Any, **settings: Any
) -> Any:
    def loss(*params: Array) -> tuple[Array, Any]:
        answer = forward(arrays, solve, params, z0, **settings)
        return arrays.xp.sum(answer["z"] ** 2) / 2, answer

    return arrays.hessian_product(loss, params, arrays.xp.ones_like(z0[0, 0]), along)


@check("second-derivative", "fixed_point", modes=modes.exact, optional=True)
def second_derivative(trial: Trial) -> Iterator[Record]:
    """A Hessian-vector product through the root is right, or refused."""
    return _judge_hessian(trial, _hessian_product)


def _hessian_product_in_scan(arrays: Arrays, solve: Solve, *inputs: Any, **settings: Any) -> Any:
    import jax

    def scanned(f: Any, params: Any, z0: Array, **settings: Any) -> tuple[Array, Array]:
        def step(z: Array, _: None) -> tuple[Array, Array]:
            answer = unpack(solve(f, params, z, **settings))
            return answer["z"], answer["converged"]

        return jax.lax.scan(step, z0, length=2)

    return _hessian_product(arrays, scanned, *inputs, **settings)


@check(
    "second-derivative-in-scan",
    "fixed_point",
    backends=("jax",),
    modes=modes.exact,
    subjects=lambda subject: subject.strict,
)
def second_derivative_in_scan(trial: Trial) -> Iterator[Record]:
    """For strict subjects, the same inside `lax.scan`, where `lax.custom_root` alone gets it wrong."""
    return _judge_hessian(trial, _hessian_product_in_scan)


def _judge_hessian(trial: Trial, program: Any) -> Iterator[Record]:
    params, z0 = quadratic(trial.rng)
    posed = Posed(
        trial, {"W": params["W"], "q": params["q"], "x": np.arcsinh(params["x"])}, z0, _quadratic_map
    )
    along = tuple(trial.rng.normal(size=block.shape) for block in posed.params)
    answer, product = posed.run(program, along)
    claimed(answer)
    expected = quadratic_hessian_product(posed.params, posed.reference.z, along)
    yield from trial.compare_blocks(
        "second derivative", posed.named(product), posed.named(expected), posed.bound(2)
    )


def _tangent(arrays: Arrays, solve: Solve, params: Any, z0: Array, along: Any, **settings: Any) -> Array:
    return arrays.pushforward(
        lambda *params: forward(arrays, solve, params, z0, **settings)["z"], params, along
    )


@check("forward-mode", "fixed_point", modes=modes.exact, optional=True)
def forward_mode(trial: Trial) -> Iterator[Record]:
    """A forward-mode derivative from a solved start is right, or refused."""
    posed = Posed(trial, *saturating(trial.rng)).start_at_root()
    along = tuple(trial.rng.normal(size=block.shape) for block in posed.params)
    try:
        tangent = posed.run(_tangent, along)
    except Exception as error:
        # Forward mode is a beta feature of torch, which even a strict subject need not offer.
        if trial.case.backend != "torch":
            raise
        yield trial.record(Verdict.UNSUPPORTED, message=describe(error))
    else:
        yield trial.compare("tangent", tangent, posed.reference.tangent(along), posed.bound(1))


def _mapped(arrays: Arrays, solve: Solve, params: Any, z0: Array, cotangent: Array, **settings: Any) -> Any:
    return arrays.vmap(lambda *inputs: backward(arrays, solve, *inputs, **settings))(params, z0, cotangent)


@check("vmap", "fixed_point", backends=("jax",), modes=modes.exact, optional=True)
def vmap(trial: Trial) -> Iterator[Record]:
    """jit of vmap of grad over an easy and a hard problem equals each problem's own answer."""
    both = [Posed(trial, *saturating(trial.rng, contraction)) for contraction in (0.1, 0.9)]
    stacked = Posed(
        trial,
        both[0].named(map(np.stack, zip(*(each.params for each in both), strict=True))),
        np.stack([each.z0 for each in both]),
    )
    answer = claimed(stacked.run(_mapped, np.stack([each.cotangent for each in both])))
    for index, posed in enumerate(both):
        own = {"z": answer["z"][index], "gradients": [block[index] for block in answer["gradients"]]}
        yield posed.judge_value(f"root {index}", own)
        yield worst(posed.judge_gradient(f"gradient {index}", own))


def _backward_again(
    arrays: Arrays, solve: Solve, params: Any, z0: Array, cotangent: Array, **settings: Any
) -> Any:
    def root(*params: Array) -> tuple[Array, None]:
        z = forward(arrays, solve, params, z0, **settings)["z"]
        z.backward(arrays.xp.ones_like(z), retain_graph=True)
        for block in params:
            block.grad = None
        return z, None

    return arrays.pullback(root, params, cotangent)[1]


def _backward_later(
    arrays: Arrays, solve: Solve, params: Any, z0: Array, cotangent: Array, **settings: Any
) -> Any:
    def root(*params: Array) -> tuple[Array, None]:
        z = forward(arrays, solve, params, z0, **settings)["z"]
        forward(arrays, solve, tuple(block / 2 for block in params), z0, **settings)
        return z, None

    return arrays.pullback(root, params, cotangent)[1]


@check("backward-order", "fixed_point", backends=("torch",), modes=modes.solves, optional=True)
def backward_order(trial: Trial) -> Iterator[Record]:
    """The gradient is the same after another solve in between, and on a second backward pass."""
    posed = Posed(trial, *saturating(trial.rng))
    first = posed.named(posed.differentiate()["gradients"])
    for name, program in (("after another solve", _backward_later), ("on a second pass", _backward_again)):
        again = posed.named(posed.run(program, posed.cotangent))
        yield worst(trial.compare_blocks(f"gradient {name}", again, first, posed.bound(1)))
