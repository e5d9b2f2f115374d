"""Butcher tableaux of the Gauss, Radau and Lobatto families, from their defining conditions."""

from dataclasses import dataclass
from functools import cache

import numpy as np

DIGITS = 50
# Whether 0 and 1 are among the nodes.
FIXED_ENDS = {"gauss": (0, 0), "radau-iia": (0, 1), "lobatto-iiia": (1, 1), "lobatto-iiic": (1, 1)}


@dataclass(frozen=True, eq=False)
class Tableau:
    a: np.ndarray
    b: np.ndarray
    c: np.ndarray


def family_and_stages(name: str) -> tuple[str, int]:
    family, _, count = ("radau-iia-1" if name == "backward-euler" else name).rpartition("-")
    if family not in FIXED_ENDS or not count.isdecimal() or int(count) <= FIXED_ENDS[family][0]:
        raise ValueError(f"unknown tableau {name!r}; use backward-euler or {'-N, '.join(FIXED_ENDS)}-N")
    return family, int(count)


def classical_order(name: str) -> int:
    family, stages = family_and_stages(name)
    return 2 * stages - sum(FIXED_ENDS[family])


def stiff_order(name: str) -> int:
    """What is left of it on the Prothero-Robinson problem, for even steps far above 1/|L|."""
    family, stages = family_and_stages(name)
    change = {"gauss": stages % 2, "radau-iia": 0, "lobatto-iiia": -(stages % 2), "lobatto-iiic": -1}
    return stages + change[family]


@cache
def tableau(name: str) -> Tableau:
    """The coefficients, correctly rounded."""
    import mpmath

    family, stages = family_and_stages(name)
    left, right = FIXED_ENDS[family]

    def weights(nodes: list, end: float, weight_at_zero: float = 0) -> list:
        """Those that integrate polynomials of the highest possible degree over [0, end]."""
        powers = range(len(nodes))
        moments = [mpmath.mpf(end) ** (k + 1) / (k + 1) for k in powers]
        moments[0] -= weight_at_zero
        return list(mpmath.lu_solve([[node**k for node in nodes] for k in powers], moments))

    with mpmath.workdps(DIGITS):
        # The nodes are the zeros of the (s - left - right)-th derivative of x^(s - right) (x - 1)^(s - left).
        times = stages - left - right
        polynomial = [
            (-1) ** k * mpmath.binomial(stages - left, k) * mpmath.ff(stages + times - k, times)
            for k in range(stages + 1)
        ]
        c = sorted(mpmath.re(root) for root in mpmath.polyroots(polynomial, maxsteps=500, extraprec=500))
        b = weights(c, 1)
        if family == "lobatto-iiic":
            a = [[b[0], *weights(c[1:], node, weight_at_zero=b[0])] for node in c]
        else:
            a = [weights(c, node) for node in c]
    return Tableau(*(np.array(part, dtype=float) for part in (a, b, c)))
