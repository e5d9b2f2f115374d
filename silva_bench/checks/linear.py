"""Checks of `linear_solve`. All systems have one size, so that they share compilations."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from silva_bench.checks.answers import call_solver, judge_report
from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.failures import SubjectError
from silva_bench.checks.growth import LOOSE, memory_growth
from silva_bench.checks.instance import Instance, Layer
from silva_bench.checks.summaries import worst
from silva_bench.frameworks import Array, Arrays, Tree
from silva_bench.frameworks.meters import Call
from silva_bench.records import DTYPES, Record
from silva_bench.subjects.modes import POSITIVE_DEFINITE
from silva_problems.fixed_points import matrix_with_norm
from silva_reference.implicit import Solve

SIZE = 20
BUDGET = 600
RESTART = 3
WIDE = 512


def _matvec(xp: Any, params: tuple[Array, ...], x: Array) -> Array:
    return params[0] @ x


def _symmetric_matvec(xp: Any, params: tuple[Array, ...], x: Array) -> Array:
    """A derivative in A must not lead out of the symmetric matrices either."""
    return (params[0] @ x + x @ params[0]) / 2


def _if_symmetric(context: CheckContext, matrix: np.ndarray) -> np.ndarray:
    """`matrix`, or for a subject that needs one, the positive definite matrix with its singular values."""
    if POSITIVE_DEFINITE not in context.mode.traits:
        return matrix
    _, values, vectors = np.linalg.svd(matrix)
    return vectors.T * values @ vectors


def linear_model(matvec: Any, solve: Solve, weights: np.ndarray, b: np.ndarray) -> np.ndarray:
    return solve(lambda x: matvec(np, (weights,), x) - b, np.zeros(len(b)))


class LinearSystem(Instance):
    """Ax = b. By default A = I - W, a manufactured affine equilibrium."""

    value_name = "solution"

    def __init__(
        self, context: CheckContext, matrix: np.ndarray | None = None, b: np.ndarray | None = None
    ) -> None:
        if matrix is None:
            matrix = _if_symmetric(context, np.eye(SIZE) - matrix_with_norm(context.rng, SIZE, 0.7))
        b = context.rng.normal(size=SIZE) if b is None else b
        matvec = _symmetric_matvec if POSITIVE_DEFINITE in context.mode.traits else _matvec
        model = partial(linear_model, matvec)
        super().__init__(context, call_solver, model, {"A": matrix, "b": b}, equation=matvec, max_iter=BUDGET)
        self.cotangent = self.draw(b)

    @property
    def condition(self) -> float:
        """The tolerance is relative to b, not to x."""
        return float(np.linalg.cond(self.inputs["A"]))

    @property
    def solved_state(self) -> np.ndarray:
        return self.inputs["b"]


@check("value", "linear_solve", problems=("manufactured-affine",), dtypes=DTYPES, cross="modes")
def value(context: CheckContext) -> Iterator[Record]:
    """The solution of a system, non-symmetric if the mode allows, and its gradient in A and b."""
    yield from LinearSystem(context).judge()


@check("scale", "linear_solve", cross="modes")
def scale(context: CheckContext) -> Iterator[Record]:
    """Right-hand sides (1e9, 1), tiny and zero, the identity matrix, and cotangents of 1e-10 and 1e10."""
    pairs = np.kron(np.eye(SIZE // 2), [[2.0, 1.0], [1.0, 3.0]])
    for name, system in {
        "b = (1e9, 1)": LinearSystem(context, pairs, np.resize([1e9, 1.0], SIZE)),
        "tiny b": LinearSystem(context, b=1e-6 * context.rng.normal(size=SIZE)),
        "b = 0": LinearSystem(context, b=np.zeros(SIZE)),
        "A = I": LinearSystem(context, np.eye(SIZE)),
    }.items():
        try:
            yield system.judge_solution(name)
        except SubjectError as error:
            yield context.no_answer(error, name)
    for factor in (1e-10, 1e10):
        system = LinearSystem(context)
        yield worst(
            system.judge_gradient(
                f"gradient of the loss times {factor:g}", system.differentiate(factor * system.cotangent)
            )
        )


@check("no-solution", "linear_solve", cross="modes")
def no_solution(context: CheckContext) -> Iterator[Record]:
    """An inconsistent singular system and a right-hand side with NaN are reported as failures."""
    for name, system in {
        "singular": LinearSystem(context, np.diag(np.arange(SIZE) % 2.0), np.ones(SIZE)),
        "NaN": LinearSystem(context, b=np.resize([1.0, np.nan], SIZE)),
    }.items():
        yield system.must_fail(name, LinearSystem(context))


@check("small-budget", "linear_solve", cross="modes")
def small_budget(context: CheckContext) -> Iterator[Record]:
    """One or two iterations give the solution or a clear failure."""
    system = LinearSystem(context)
    for budget in (1, 2):
        yield system.right_or_loud(f"max_iter={budget}", system, max_iter=budget)


@check("second-derivative", "linear_solve", optional=True, cross="modes")
def second_derivative(context: CheckContext) -> Iterator[Record]:
    """A Hessian-vector product through the solve is right, or refused."""
    yield from LinearSystem(context).judge_second_derivative()


def _diagonal(xp: Any, params: tuple[Array, ...], x: Array) -> Array:
    return params[0] * x


@check("memory-iterations", "linear_solve", cross="modes")
def memory_iterations(context: CheckContext) -> Iterator[Record]:
    """Peak memory of solution and gradient does not grow with the iterations taken or allowed."""

    def gradient(condition: float, max_iter: int) -> Call:
        inputs = {"A": np.linspace(1, condition, WIDE), "b": np.ones(WIDE)}
        system = Instance(
            context, call_solver, None, inputs, equation=_diagonal, tol=LOOSE, max_iter=max_iter
        )
        return partial(system.differentiate, np.ones(WIDE))

    # Krylov iterations grow as the square root of the condition number.
    few, many = gradient(4, BUDGET), gradient(4 * 16**2, 16 * BUDGET)
    yield memory_growth(context, "16 times the iterations and the cap", few, many, 16, power=0)


@check("restart", "linear_solve", options=("restart",))
def restart(context: CheckContext) -> Iterator[Record]:
    """Short restarts keep their progress on diag(1..20), and stagnation on a cyclic shift is reported."""
    system = LinearSystem(context, np.diag(np.arange(1.0, SIZE + 1)))
    yield system.judge_value("diag(1..20)", system.solve(restart=RESTART))
    if POSITIVE_DEFINITE in context.mode.traits:
        return
    shift = LinearSystem(context, np.roll(np.eye(SIZE), 1, axis=0), np.eye(SIZE)[0])
    yield shift.right_or_loud("cyclic shift", system, restart=RESTART)


def _preconditioned(arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array, inverse: Array) -> Tree:
    return arrays.pullback(partial(layer, preconditioner=lambda x: inverse @ x), inputs, cotangent)


@check("preconditioner", "linear_solve", options=("preconditioner",))
def preconditioner(context: CheckContext) -> Iterator[Record]:
    """With the exact inverse as preconditioner, a hard system and its adjoint take at most three steps."""
    rotation = np.linalg.qr(context.rng.normal(size=(SIZE, SIZE)))[0]
    system = LinearSystem(context, _if_symmetric(context, np.linspace(1, 3, SIZE)[:, None] * rotation))
    result = system.differentiate(None, _preconditioned, np.linalg.inv(system.inputs["A"]), max_iter=3)
    yield system.judge_value("solution", result)
    yield worst(system.judge_gradient("gradient", result))


@check("reported-residual", "linear_solve", cross="modes")
def reported_residual(context: CheckContext) -> Iterator[Record]:
    """The reported residual is that of the returned solution."""
    system = LinearSystem(context)
    result = system.solve()
    matrix, b = system.inputs.values()
    yield from judge_report(context, result, b - matrix @ result["output"], float(np.linalg.norm(b)))
