"""What stands between a public call and its solve: the compiler, autocast and `torch.func`."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch.utils._pytree import tree_map_only

from silva_bench.backends.torch_settings import compiler_loaded, undo_autocast, without_autocast
from silva_bench.backends.torch_transforms import is_transformed, run_transformed

P = ParamSpec("P")
T = TypeVar("T")


def _run(function: Callable[..., T], keeps_autocast: bool, arguments: Any, keywords: Any) -> T:
    if not keeps_autocast and torch._C._is_any_autocast_enabled():
        widen = partial(undo_autocast, like=torch.empty((), dtype=torch.float32))
        arguments, keywords = tree_map_only(torch.Tensor, widen, (arguments, keywords))
        return without_autocast(_run, function, True, arguments, keywords)
    if is_transformed():
        return run_transformed(function, arguments, keywords)
    return function(*arguments, **keywords)


_run_uncompiled = torch._disable_dynamo(_run)


def entry(function: Callable[P, T], *, keeps_autocast: bool = False) -> Callable[P, T]:
    """`function` as a graph break that every transform passes.

    Unless it `keeps_autocast`, it runs in float32 under autocast, as the solves of `torch.linalg` do.
    """

    @wraps(function)
    def public(*arguments: P.args, **keywords: P.kwargs) -> T:
        run = _run_uncompiled if compiler_loaded() else _run
        return run(function, keeps_autocast, arguments, keywords)

    return public
