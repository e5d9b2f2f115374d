"""The Runge-Kutta method that a mode declares: one of the named families, or its own coefficients."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from silva_bench.errors import InputError
from silva_reference import tableaux

OWN = "own"
HOW_TO_DECLARE = "or give your own as Mode(keywords, tableau={'a': ..., 'b': ..., 'c': ..., 'order': ...})"


@dataclass(frozen=True)
class Method:
    name: str
    family: str
    stages: int
    order: int
    own: tableaux.Tableau | None = None

    @property
    def coefficients(self) -> tableaux.Tableau:
        return self.own or tableaux.tableau(self.name)


def read_method(tableau: Any) -> Method:
    if isinstance(tableau, Mapping):
        return _own_method(tableau)
    if not isinstance(tableau, str):
        raise InputError(f"a DAE mode needs a tableau, such as {{'tableau': 'gauss-2'}}, {HOW_TO_DECLARE}")
    try:
        return Method(tableau, *tableaux.family_and_stages(tableau), tableaux.classical_order(tableau))
    except ValueError as error:
        raise InputError(f"{error}, {HOW_TO_DECLARE}") from None


def _own_method(tableau: Mapping[str, Any]) -> Method:
    if set(tableau) != {"a", "b", "c", "order"}:
        raise InputError(f"a tableau has the entries a, b, c and order, not {', '.join(map(str, tableau))}")
    try:
        a, b, c = (np.array(tableau[part], dtype=float) for part in "abc")
    except (TypeError, ValueError) as error:
        raise InputError(f"a tableau's a, b and c must be arrays of numbers: {error}") from None
    stages, order = b.size, tableau["order"]
    if (a.shape, b.shape, c.shape) != ((stages, stages), (stages,), (stages,)):
        raise InputError(f"a tableau is shaped (s, s), (s,) and (s,), not {a.shape}, {b.shape} and {c.shape}")
    if not all(np.isfinite(part).all() for part in (a, b, c)):
        raise InputError("a tableau's coefficients must be finite")
    if not isinstance(order, int) or not 1 <= order <= 2 * stages:
        raise InputError(f"the order of a {stages}-stage tableau is from 1 to {2 * stages}, not {order!r}")
    return Method(OWN, OWN, stages, order, tableaux.Tableau(a, b, c))
