"""Turn the Python loops of a traced program back into scans, so that a solver written as one is seen."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

from silva_bench.frameworks.models.jax_float64 import Array, type_of

_LONGEST_BODY = 2000
"""In equations. The search costs this times the length of the program."""


class _Loop(NamedTuple):
    """Positions in a program's equations."""

    start: int
    end: int
    period: int


def with_loops_rolled(jaxpr: Jaxpr) -> Jaxpr:
    """Each stretch that repeats one body, and of which only the last pass is read, ends in a scan.

    Reverse mode reads every pass of an unrolled network, so that stays as it is.
    """
    program, eqns, position = _Program(jaxpr), [], 0
    for loop in sorted(program.loops()):
        eqns += [*jaxpr.eqns[position : loop.start + loop.period], program.later_passes(loop)]
        position = loop.end
    return jaxpr.replace(eqns=[*eqns, *jaxpr.eqns[position:]])


class _Program:
    def __init__(self, jaxpr: Jaxpr) -> None:
        self._jaxpr, self._eqns = jaxpr, jaxpr.eqns
        self._made_at = {var: at for at, eqn in enumerate(self._eqns) for var in eqn.outvars}
        readers = [*(eqn.invars for eqn in self._eqns), jaxpr.outvars]
        self._last_read = {x: at for at, atoms in enumerate(readers) for x in atoms if isinstance(x, Var)}

    def loops(self) -> Iterator[_Loop]:
        """The longest that do not overlap."""
        taken = np.zeros(len(self._eqns), bool)
        for loop in sorted(self._candidates(), key=lambda loop: (loop.start - loop.end, loop.period)):
            if not taken[loop.start : loop.end].any():
                taken[loop.start : loop.end] = True
                yield loop

    def _candidates(self) -> Iterator[_Loop]:
        codes: dict[Any, int] = defaultdict(lambda: len(codes))
        kinds = np.array([codes[_kind(eqn)] for eqn in self._eqns])
        for period in range(1, min(_LONGEST_BODY, len(kinds) // 2) + 1):
            for first, last in _runs(kinds[period:] == kinds[:-period], period):
                repeats = [self._repeats(at + period, period) for at in range(first, last)]
                for start, stop in _runs(repeats, period):
                    yield from self._until_read(_Loop(first + start, first + stop + period, period))

    def _shifted(self, var: Var, shift: int) -> Var | None:
        """The same result of the equation that is `shift` places on."""
        at = self._made_at[var]
        results = self._eqns[at + shift].outvars if at + shift >= 0 else []
        return dict(zip(self._eqns[at].outvars, results, strict=False)).get(var)

    def _repeats(self, at: int, period: int) -> bool:
        """Whether this equation reads, one pass later, what the same equation of the pass before read."""

        def follows(now: Any, before: Any) -> bool:
            if isinstance(now, Literal):
                return isinstance(before, Literal) and np.array_equal(now.val, before.val)
            is_recent = self._made_at.get(now, -np.inf) >= at - period
            return before is (self._shifted(now, -period) if is_recent else now)

        return all(map(follows, self._eqns[at].invars, self._eqns[at - period].invars))

    def _until_read(self, stretch: _Loop) -> Iterator[_Loop]:
        """The whole passes up to the first result that more than the next pass reads, if there are two."""
        start, end, period = stretch
        for at in range(start, end):
            reads = [self._last_read.get(var, at) for var in self._eqns[at].outvars]
            if max(reads, default=at) > min(at + period, end - 1):
                break
        if (passes := (at + 1 - start) // period) >= 2:
            yield _Loop(at + 1 - passes * period, at + 1, period)

    def later_passes(self, loop: _Loop) -> JaxprEqn:
        """One scan for all passes but the first, which gives it its starting values."""
        start, end, period = loop
        body, passes = self._eqns[end - period : end], (end - start) // period - 1
        read = dict.fromkeys(x for eqn in body for x in eqn.invars if isinstance(x, Var))
        consts = [var for var in read if self._made_at.get(var, -1) < end - 2 * period]
        results = [
            var
            for eqn in body
            for var in eqn.outvars
            if self._last_read.get(var, -1) >= end or self._shifted(var, -period) in read
        ]
        before = [self._shifted(var, -period) for var in results]
        one_pass = self._jaxpr.replace(constvars=[], invars=[*consts, *before], outvars=results, eqns=body)

        def repeated(fixed: list[Array], carry: list[Array]) -> list[Array]:
            def step(carry: list[Array], _: None) -> tuple[list[Array], None]:
                return jax.core.eval_jaxpr(one_pass, [], *fixed, *carry), None

            return lax.scan(step, carry, length=passes)[0]

        traced = jax.make_jaxpr(repeated)([*map(type_of, consts)], [*map(type_of, results)]).jaxpr
        first = [self._shifted(var, -passes * period) for var in results]
        actual = dict(zip(traced.invars, [*consts, *first], strict=True))
        (scan,) = traced.eqns
        return scan.replace(invars=[actual[var] for var in scan.invars], outvars=results)


def _kind(eqn: JaxprEqn) -> tuple[Any, ...]:
    return eqn.primitive, repr(eqn.params), *(str(atom.aval) for atom in (*eqn.invars, *eqn.outvars))


def _runs(holds: np.ndarray | Sequence[bool], shortest: int) -> list[list[int]]:
    """The start and end of each unbroken run."""
    edges = np.flatnonzero(np.diff(holds, prepend=False, append=False)).reshape(-1, 2)
    return edges[edges[:, 1] - edges[:, 0] >= shortest].tolist()
