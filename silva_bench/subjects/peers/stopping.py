"""The stopping test for libraries that differentiate a root but leave finding it to their user."""

from typing import Any

from array_api_compat import array_namespace


def row_errors(z: Any, residual: Any) -> Any:
    """The largest residual in each row, relative to the row's largest entry. NaN stays NaN."""
    xp, rows = array_namespace(z), len(z) if z.ndim > 1 else 1
    size, error = (xp.max(xp.abs(part).reshape(rows, -1), axis=1) for part in (z, residual))
    return error / (size + xp.finfo(z.dtype).tiny)
