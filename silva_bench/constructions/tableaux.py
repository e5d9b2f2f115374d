"""Butcher tableaux: the named families at any stage count, or a user's own."""

import functools
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from silva_bench.constructions.validation import require_count
from silva_bench.errors import InputError, require_choice

FAMILIES = ("gauss", "radau-iia", "lobatto-iiic")
MAX_STAGES = 200


@dataclass(frozen=True)
class Tableau:
    """Held as Python floats, so that it is hashable and takes the dtype of each input without loss."""

    name: str
    a: tuple[tuple[float, ...], ...]
    b: tuple[float, ...]
    c: tuple[float, ...]

    @property
    def ends_on_last_stage(self) -> bool:
        return self.a[-1] == self.b and self.c[-1] == 1

    @functools.cached_property
    def endpoint_weights(self) -> np.ndarray | None:
        """d with y1 = y0 + d (Y - y0), which unlike b f(Y) does not amplify stage errors when f is stiff."""
        a, b = np.array(self.a), np.array(self.b)
        return np.linalg.solve(a.T, b) if np.linalg.cond(a) < 1e6 else None

    @functools.cached_property
    def growth_limit(self) -> float:
        """The stage equations of y' = λy are regular for every step up to h while Re hλ is below this."""
        eigenvalues = np.linalg.eigvals(np.array(self.a))
        return float((1 / eigenvalues[abs(eigenvalues) > 1e-8]).real.min(initial=np.inf))


def _freeze(name: str, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> Tableau:
    return Tableau(name, tuple(map(tuple, a.tolist())), tuple(b.tolist()), tuple(c.tolist()))


def _integrals(nodes: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Entry (i, j) integrates the j-th Lagrange polynomial of `nodes` from -1 to `ends[i]`, halved."""
    lagrange = np.linalg.inv(legendre.legvander(nodes, len(nodes) - 1))
    return legendre.legval(ends, legendre.legint(lagrange, lbnd=-1)).T / 2


def _family(family: str, stages: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    polynomial = legendre.Legendre.basis
    if family == "gauss":
        nodes = legendre.leggauss(stages)[0]
    elif family == "radau-iia":
        nodes = np.append((polynomial(stages) - polynomial(stages - 1)).roots().real[:-1], 1.0)
    else:
        nodes = np.concatenate([[-1.0], polynomial(stages - 1).deriv().roots().real, [1.0]])
    b = _integrals(nodes, np.ones(1))[0]
    a = _integrals(nodes, nodes)
    if family == "lobatto-iiic":
        # The first column is b[0]; the others integrate polynomials of degree stages - 2 exactly.
        at_start = np.linalg.solve(
            legendre.legvander(nodes[1:], stages - 2).T, legendre.legvander(-1.0, stages - 2)[0]
        )
        a = np.column_stack([np.full(stages, b[0]), _integrals(nodes[1:], nodes) - b[0] * at_start])
    if family != "gauss":
        a[-1] = b
    return a, b, (nodes + 1) / 2


@functools.cache
def named_tableau(name: str) -> Tableau:
    if name == "backward-euler":
        return Tableau(name, ((1.0,),), (1.0,), (1.0,))
    parsed = re.fullmatch(r"(.*)-(\d+)", name)
    count = parsed[2] if parsed else "2"
    require_choice("tableau", name, ["backward-euler", *(f"{family}-{count}" for family in FAMILIES)])
    family = name.rpartition("-")[0]
    require_count(
        f"the stage count of {family}", int(count), 2 if family == "lobatto-iiic" else 1, MAX_STAGES
    )
    return _freeze(name, *_family(family, int(count)))


def _coefficients(name: str, values: Any) -> np.ndarray:
    if getattr(values, "requires_grad", False):
        raise InputError(f"tableau entry {name} requires a gradient, but tableaux are constants")
    try:
        array = np.array(values.tolist() if hasattr(values, "tolist") else values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"tableau entry {name} must be a rectangular array of real numbers") from error
    if not np.isfinite(array).all():
        raise InputError(f"tableau entry {name} holds NaN or infinity")
    return array


def make_tableau(name: str | None, a: Any, b: Any, c: Any) -> Tableau:
    """A named tableau, or the given coefficients; `c` defaults to the row sums of `a`."""
    if a is None and b is None and c is None:
        return named_tableau("backward-euler" if name is None else str(name))
    if name is not None or a is None or b is None:
        raise InputError("give either a tableau name or both a and b")
    a, b = _coefficients("a", a), _coefficients("b", b)
    if a.ndim != 2 or a.shape[0] != a.shape[1] or not a.size:
        raise InputError(f"tableau entry a must be a square matrix, not of shape {a.shape}")
    c = a.sum(axis=1) if c is None else _coefficients("c", c)
    if b.shape != (len(a),) or c.shape != (len(a),):
        raise InputError(f"tableau entries b and c must have shape ({len(a)},), not {b.shape} and {c.shape}")
    return _freeze("custom", a, b, c)
