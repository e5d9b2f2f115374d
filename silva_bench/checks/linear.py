"""Checks of `linear_solve`. All systems have one size, so that they share compilations."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from silva_bench.checks.answers import Answer, Solve, backward, claimed, forward, judge_report
from silva_bench.checks.catalogue import check
from silva_bench.checks.trial import Trial, worst
from silva_bench.frameworks import Array, Arrays
from silva_bench.records import DTYPES, Record
from silva_problems.fixed_points import matrix_with_norm

SIZE = 20
BUDGET = 600
RESTART = 3


def _matvec(xp: Any, params: tuple[Array, ...], x: Array) -> Array:
    return params[0] @ x


class System:
    """Ax = b, put to the subject and to LAPACK. By default A = I - W, a manufactured affine equilibrium."""

    def __init__(self, trial: Trial, matrix: np.ndarray | None = None, b: np.ndarray | None = None) -> None:
        self.trial = trial
        matrix = np.eye(SIZE) - matrix_with_norm(trial.rng, SIZE, 0.7) if matrix is None else matrix
        b = trial.rng.normal(size=SIZE) if b is None else b
        self.matrix, self.b, self.cotangent = trial.rounded((matrix, b, trial.rng.normal(size=SIZE)))

    def run(self, program: Any, *inputs: Any, **settings: Any) -> Answer:
        settings = {"equation": _matvec, "tol": self.trial.tol, "max_iter": BUDGET} | settings
        return claimed(self.trial.run(program, (self.matrix,), self.b, *inputs, **settings))

    def bound(self, order: int) -> float:
        return self.trial.bound(float(np.linalg.cond(self.matrix)), order, state=self.b)

    def judge_value(self, quantity: str, answer: Answer) -> Record:
        return self.trial.compare(quantity, answer["z"], np.linalg.solve(self.matrix, self.b), self.bound(0))

    def right_or_loud(self, quantity: str, **settings: Any) -> Record:
        return self.trial.right_or_loud(
            quantity, lambda: self.judge_value(quantity, self.run(forward, **settings))
        )

    def judge_gradient(self, quantity: str, answer: Answer) -> Iterator[Record]:
        def gradient_with(matrix: np.ndarray) -> dict[str, np.ndarray]:
            adjoint = np.linalg.solve(matrix, self.cotangent)
            return {"A": -np.outer(adjoint, np.linalg.solve(self.matrix, self.b)), "b": adjoint}

        observed = {"A": answer["gradients"][0], "b": answer["gradient in given"]}
        suspects = {"transpose missing": gradient_with(self.matrix)}
        return self.trial.compare_blocks(
            quantity, observed, gradient_with(self.matrix.T), self.bound(1), lambda: suspects
        )


@check("value", "linear_solve", problems=("manufactured-affine",), dtypes=DTYPES, cross="modes")
def value(trial: Trial) -> Iterator[Record]:
    """The solution of a non-symmetric system, and its gradient in the matrix and the right-hand side."""
    system = System(trial)
    answer = system.run(backward, system.cotangent)
    yield system.judge_value("solution", answer)
    yield from system.judge_gradient("gradient", answer)


@check("scale", "linear_solve", cross="modes")
def scale(trial: Trial) -> Iterator[Record]:
    """Right-hand sides (1e9, 1), tiny and zero, the identity matrix, and cotangents of 1e-10 and 1e10."""
    pairs = np.kron(np.eye(SIZE // 2), [[2.0, 1.0], [1.0, 3.0]])
    for name, system in {
        "b = (1e9, 1)": System(trial, pairs, np.resize([1e9, 1.0], SIZE)),
        "tiny b": System(trial, b=1e-6 * trial.rng.normal(size=SIZE)),
        "b = 0": System(trial, b=np.zeros(SIZE)),
        "A = I": System(trial, np.eye(SIZE)),
    }.items():
        yield system.judge_value(name, system.run(forward))
    for factor in (1e-10, 1e10):
        system = System(trial)
        system.cotangent *= factor
        yield worst(
            system.judge_gradient(
                f"gradient of the loss times {factor:g}", system.run(backward, system.cotangent)
            )
        )


@check("no-solution", "linear_solve", cross="modes")
def no_solution(trial: Trial) -> Iterator[Record]:
    """An inconsistent singular system and a right-hand side with NaN are reported as failures."""
    for name, system in {
        "singular": System(trial, np.diag(np.arange(SIZE) % 2.0), np.ones(SIZE)),
        "NaN": System(trial, b=np.resize([1.0, np.nan], SIZE)),
    }.items():
        yield trial.must_fail(name, partial(lambda system: system.run(forward)["z"], system))


@check("small-budget", "linear_solve")
def small_budget(trial: Trial) -> Iterator[Record]:
    """One or two iterations give the solution or a clear failure."""
    for budget in (1, 2):
        yield System(trial).right_or_loud(f"max_iter={budget}", max_iter=budget)


@check("restart", "linear_solve", options=("restart",))
def restart(trial: Trial) -> Iterator[Record]:
    """Short restarts keep their progress on diag(1..20), and stagnation on a cyclic shift is reported."""
    system = System(trial, np.diag(np.arange(1.0, SIZE + 1)))
    yield system.judge_value("diag(1..20)", system.run(forward, restart=RESTART))
    shift = System(trial, np.roll(np.eye(SIZE), 1, axis=0), np.eye(SIZE)[0])
    yield shift.right_or_loud("cyclic shift", restart=RESTART)


def _preconditioned(
    arrays: Arrays, solve: Solve, params: Any, b: Array, cotangent: Array, inverse: Array, **settings: Any
) -> Answer:
    return backward(arrays, solve, params, b, cotangent, preconditioner=lambda x: inverse @ x, **settings)


@check("preconditioner", "linear_solve", options=("preconditioner",))
def preconditioner(trial: Trial) -> Iterator[Record]:
    """With the exact inverse as preconditioner, a hard system and its adjoint take at most three steps."""
    rotation = np.linalg.qr(trial.rng.normal(size=(SIZE, SIZE)))[0]
    system = System(trial, rotation * np.linspace(1, 3, SIZE))
    answer = system.run(_preconditioned, system.cotangent, np.linalg.inv(system.matrix), max_iter=3)
    yield system.judge_value("solution", answer)
    yield worst(system.judge_gradient("gradient", answer))


@check("reported-residual", "linear_solve", cross="modes")
def reported_residual(trial: Trial) -> Iterator[Record]:
    """The reported residual is that of the returned solution."""
    system = System(trial)
    answer = system.run(forward)
    yield from judge_report(
        trial, answer, system.b - system.matrix @ answer["z"], float(np.linalg.norm(system.b))
    )
