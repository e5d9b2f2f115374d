"""The ideal equilibrium model on JAX: the traced gradient, with its solver loops run until they settle.

A solver loop is a `while`, or a scan over nothing. Reverse mode cannot pass through the first, and would
have stacked the steps of the second, so neither is part of an unrolled network.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn, Var, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

from silva_bench.frameworks.models.base import Blocks, Cause, IdealModel, NoEquilibrium, distance
from silva_bench.frameworks.models.jax_float64 import Array, Carry, Float64Interpreter, type_of
from silva_bench.frameworks.models.jax_programs import Traced, compiled
from silva_bench.frameworks.models.jax_unrolled import with_loops_rolled

_PATIENCE = 150
"""Steps in which a loop's change must halve."""
_QUIET_STEPS = 3
"""A solver that keeps its best iterate may show no change for a step or two."""
_SETTLED = 1e-9
_LONGEST_SERIES = 10
"""A fixed number of adjoint steps up to this is taken for a Neumann series, and more for a solve."""
_LINEAR_SOLVES = {"lu", "triangular_solve", "cholesky", "svd", "qr", "geqrf"}


class _Progress(NamedTuple):
    carry: Carry
    change: Array
    first_change: Array
    target: Array
    patience: Array
    quiet: Array
    released: Array
    """Whether the loop has stood still, so that it may no longer hold finished rows."""


class _Tolerances(NamedTuple):
    """How far each kind of loop is run on. An infinite tolerance leaves it as it is."""

    forward: Array = np.inf
    adjoint: Array = np.inf
    series: Array = np.inf


def _is_solver_loop(eqn: JaxprEqn) -> bool:
    if eqn.primitive.name == "scan":
        consts, carries = eqn.params["num_consts"], eqn.params["num_carry"]
        return len(eqn.outvars) == carries and len(eqn.invars) == consts + carries
    return eqn.primitive.name == "while"


def _is_float(var: Any) -> bool:
    return jnp.issubdtype(var.aval.dtype, jnp.floating)


def _holding_selects(eqn: JaxprEqn) -> Iterator[tuple[JaxprEqn, int]]:
    """The choices by which a loop keeps an old value, each with the position of the new one."""
    body = (eqn.params.get("body_jaxpr") or eqn.params["jaxpr"]).jaxpr
    carries = zip(body.outvars, body.invars[-len(body.outvars) :], strict=True)
    old_value = {id(new): old for new, old in carries if _is_float(old)}
    for inner in body.eqns:
        if inner.primitive.name == "select_n" and len(inner.invars) == 3:
            for kept, other in ((1, 2), (2, 1)):
                if inner.invars[kept] is old_value.get(id(inner.outvars[0])):
                    yield inner, other


class _Survey:
    """The outermost solver loops of a program without calls, whose last argument is the cotangent."""

    def __init__(self, jaxpr: Jaxpr) -> None:
        self.results: dict[int, list[int]] = {}
        """By the id of a loop's equation, the positions of the arrays that it solves for."""
        self.forward: set[int] = set()
        self.backward: list[JaxprEqn] = []
        self.backward_solves = False
        self._visit(jaxpr, {jaxpr.invars[-1]}, False)

    def _visit(self, jaxpr: Jaxpr, from_cotangent: set[Var], in_backward: bool) -> None:
        atoms = [*jaxpr.outvars, *(atom for eqn in jaxpr.eqns for atom in eqn.invars)]
        used = {atom for atom in atoms if isinstance(atom, Var)}
        for eqn in jaxpr.eqns:
            backward = in_backward or any(
                isinstance(atom, Var) and atom in from_cotangent for atom in eqn.invars
            )
            if backward:
                from_cotangent.update(eqn.outvars)
                self.backward_solves |= eqn.primitive.name in _LINEAR_SOLVES
            if not _is_solver_loop(eqn):
                for inner in jaxprs_in_params(eqn.params):
                    self._visit(inner, set(), backward)
            elif live := [index for index, var in enumerate(eqn.outvars) if var in used and _is_float(var)]:
                # Beside arrays, a scalar is a time, a step size or a residual.
                self.results[id(eqn)] = [index for index in live if type_of(eqn.outvars[index]).ndim] or live
                self.backward.append(eqn) if backward else self.forward.add(id(eqn))


class _Settling(Float64Interpreter):
    """Runs each solver loop on to the tolerance for its kind."""

    def __init__(self, survey: _Survey, tols: _Tolerances) -> None:
        super().__init__(traced_x64=True)
        self._survey, self._tols, self._depth = survey, tols, 0
        self._releases: dict[int, tuple[Array, int]] = {}
        """By the id of a choice that holds a value: whether to take the new one, and which that is."""
        self.changes: list[Array] = []
        """The first and last change of each forward loop that no other control flow holds."""

    def equation(self, eqn: JaxprEqn, inputs: list[Array]) -> Sequence[Array]:
        self._depth += 1
        found = super().equation(eqn, inputs)
        if id(eqn) in self._releases:
            released, new = self._releases.pop(id(eqn))
            found = [lax.select(released, inputs[new], found[0])]
        if id(eqn) in self._survey.results:
            found = self._settle(eqn, self.body_of(eqn, inputs), list(found))
        self._depth -= 1
        return found

    def _settle(self, eqn: JaxprEqn, body: Callable[[Carry], Carry], start: Carry) -> Carry:
        is_forward, results = id(eqn) in self._survey.forward, self._survey.results[id(eqn)]
        is_series = eqn.params.get("length", np.inf) <= _LONGEST_SERIES
        tol = self._tols.forward if is_forward else self._tols.series if is_series else self._tols.adjoint

        def step(old: _Progress) -> _Progress:
            self._releases |= {id(select): (old.released, new) for select, new in _holding_selects(eqn)}
            carry = body(old.carry)
            moved = sum(jnp.sum((carry[index] - old.carry[index]) ** 2) for index in results)
            change = jnp.sqrt(moved / (sum(jnp.sum(carry[index] ** 2) for index in results) + 1e-300))
            # At an exact root, an extrapolating solver may divide zero by zero.
            finite, halved = jnp.isfinite(change), change < old.target
            return _Progress(
                [lax.select(finite, *pair) for pair in zip(carry, old.carry, strict=True)],
                jnp.where(finite, change, old.change),
                jnp.where(finite & (old.first_change == 0), change, old.first_change),
                jnp.where(halved & (change > 0), change / 2, old.target),
                jnp.where(finite, jnp.where(halved, _PATIENCE, old.patience - 1), 0),
                jnp.where(change <= tol, old.quiet + 1, 0),
                old.released | (change == 0),
            )

        begun = _Progress(start, 0.0, 0.0, np.inf, jnp.where(tol < 1, _PATIENCE, 0), 0, False)
        end = lax.while_loop(lambda now: (now.patience > 0) & (now.quiet < _QUIET_STEPS), step, begun)
        if is_forward and self._depth == 1:
            self.changes.append(jnp.stack([end.first_change, end.change]))
        # Counters and flags stay as they were, or the solver would report a spent budget.
        return [
            jnp.where(end.change <= _SETTLED, new, old) if _is_float(var) else old
            for var, new, old in zip(eqn.outvars, end.carry, start, strict=True)
        ]


class PromotedGradient:
    """A traced `(blocks, cotangent) -> (value, gradient)` in float64, as one program for every tolerance."""

    def __init__(self, traced: Traced, blocks: Blocks, traced_x64: bool) -> None:
        flat = [*map(np.float64, jax.tree.leaves(blocks)), np.float64(1)]
        with jax.enable_x64():
            inlined = jax.make_jaxpr(lambda *given: Float64Interpreter(traced_x64).run(traced.jaxpr, *given))(
                *flat
            )
            self._jaxpr = dce_jaxpr(
                inlined.jaxpr.replace(constvars=[], invars=[*inlined.jaxpr.constvars, *inlined.jaxpr.invars]),
                [True] * len(inlined.out_avals),
                instantiate=True,
            )[0]
            if not _Survey(self._jaxpr).forward:
                self._jaxpr = with_loops_rolled(self._jaxpr)
        self._consts, self._structure = inlined.consts, traced.structure
        self.survey = _Survey(self._jaxpr)
        self._program: Callable[..., Any] | None = None

    def _settled(self, tols: _Tolerances, *flat: Array) -> tuple[Any, list[Array]]:
        interpreter = _Settling(self.survey, tols)
        found = interpreter.run(self._jaxpr, *self._consts, *flat)
        return jax.tree.unflatten(self._structure, found), interpreter.changes

    def __call__(self, blocks: Blocks, **tols: float) -> tuple[float, Blocks, np.ndarray]:
        """The value, the gradient, and a row for each forward loop with its first and last change."""
        arguments = jax.tree.map(
            lambda x: np.asarray(x, float), (_Tolerances(**tols), *jax.tree.leaves(blocks), 1)
        )
        with jax.enable_x64():
            self._program = self._program or compiled(self._settled, *arguments)
            (value, gradient), changes = jax.device_get(self._program(*arguments))
        return float(value), gradient, np.reshape(changes, (-1, 2))


class JaxIdeal(IdealModel):
    def __init__(self, program: PromotedGradient, blocks: Blocks, tol: float) -> None:
        self._program, self._blocks, self._tol = program, blocks, tol
        _, self._at_root, changes = program(blocks, forward=tol)
        settled = changes[changes[:, 1] <= _SETTLED]
        if len(changes) and not len(settled):
            raise NoEquilibrium(f"its iterates keep changing by {changes[:, 1].max():.1g} of their size")
        self.residual = float(settled[:, 0].max()) if len(settled) else np.nan

    def value(self, blocks: Blocks) -> float:
        return self._program(blocks, forward=self._tol)[0]

    def gradient(self) -> Blocks:
        return self._program(self._blocks, forward=self._tol, adjoint=self._tol, series=self._tol)[1]

    def gradient_at_root(self) -> Blocks:
        return self._at_root

    def backward_cause(self, at_root: Blocks, confirmed: bool) -> Cause:
        survey = self._program.survey
        if not survey.backward:
            return Cause.FAULT if survey.backward_solves else Cause.APPROXIMATION
        if not confirmed:
            return Cause.FAULT
        # A model may hold both, so see how much of the error the adjoint solves alone remove.
        solved = self._program(self._blocks, forward=self._tol, adjoint=self._tol)[1]
        mostly_solves = distance(solved, self.gradient()) < distance(solved, at_root)
        return Cause.ADJOINT_SOLVE if mostly_solves else Cause.APPROXIMATION

    def is_stable(self) -> bool:
        """The loops have settled, and which map they iterate is not known."""
        return True
