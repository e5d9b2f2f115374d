"""The one rule from which every bound on an error comes."""

import numpy as np

# What subjects are asked for: well above the rounding floor, whichever way they measure a residual.
TOLERANCE = {"float64": 1e-11, "float32": 1e-5}
MARGIN = 10
ROUNDING = 16
# A bound this wide cannot tell a right answer from a wrong one.
VACUOUS = 0.5


def bound(dtype: str, tol: float, *, condition: float = 1.0, order: int = 0, slack: float = 1.0) -> float:
    """The largest relative error allowed: MARGIN * condition**(order + 1) * (slack * tol + ROUNDING * eps).

    A residual of `tol` moves a root by at most `condition * tol`, and each order of derivative adds one
    more solve with the same matrix. `tol` is 0 where nothing is solved.
    """
    return MARGIN * max(condition, 1.0) ** (order + 1) * (slack * tol + ROUNDING * float(np.finfo(dtype).eps))


def convention_slack(state: np.ndarray) -> float:
    """How much looser than `tol * |z|` a max-norm, absolute tolerance is for the smallest non-zero row."""
    rows = np.atleast_2d(state)
    norms = np.linalg.norm(rows, axis=-1)
    return float(np.sqrt(rows.shape[-1]) / norms.min(initial=1.0, where=norms > 0))


def relative_error(
    observed: np.ndarray, expected: np.ndarray, floor: float = 0.0, by_row: bool = False
) -> float:
    """|observed - expected| / max(|expected|, floor), absolute where both are 0. NaN stays NaN."""
    axis = -1 if by_row and np.ndim(expected) else None
    with np.errstate(all="ignore"):
        scale = np.maximum(np.sqrt(np.sum(np.square(expected), axis)), floor)
        distance = np.sqrt(np.sum(np.square(observed - expected), axis))
        return float(np.max(distance / np.where(scale > 0, scale, 1.0), initial=0.0))
