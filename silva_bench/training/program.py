"""Functions of a framework's arrays as compiled functions of NumPy arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from silva_bench.frameworks import Arrays, tree_map


def on_numpy(arrays: Arrays, function: Callable[..., Any]) -> Callable[..., Any]:
    """Results come back in float64, in which the optimisers work whatever the model's dtype."""
    compiled = arrays.compile(function)
    return lambda *inputs: tree_map(np.float64, arrays.numpy(compiled(*arrays.native(inputs))))


def with_gradient(arrays: Arrays, function: Callable[..., tuple[Any, Any]]) -> Callable[..., Any]:
    """For `function(weights, *rest) -> (scalar, extra)`, one that gives `(extra, gradient in weights)`."""

    def both(weights: Any, *rest: Any) -> Any:
        extra, (gradient,) = arrays.pullback(lambda w: function(w, *rest), (weights,), arrays.native(1.0))
        return extra, gradient

    return on_numpy(arrays, both)
