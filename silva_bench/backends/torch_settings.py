"""The settings of torch that a solve reads, or changes while it runs."""

import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from typing import Any, TypeVar

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from silva_bench.backends.base import TF32_EPSILON, Array

T = TypeVar("T")
HALF = (torch.float16, torch.bfloat16)
_EPSILONS = {"tf32": TF32_EPSILON, "bf16": torch.finfo(torch.bfloat16).eps}
_AUTOCAST_DEVICES = ("cpu", "cuda", "mps", "xpu")


def _autocast_dtypes() -> dict[str, torch.dtype]:
    devices = filter(torch.is_autocast_enabled, _AUTOCAST_DEVICES)
    return {device: torch.get_autocast_dtype(device) for device in devices}


def _call_under(dtypes: dict[str, Any], function: Callable[..., T], *arguments: Any) -> T:
    with ExitStack() as stack:
        for device, dtype in dtypes.items():
            stack.enter_context(torch.autocast(device, dtype, enabled=dtype is not None))
        return function(*arguments)


def keeping_autocast(function: Callable[..., T]) -> Callable[..., T]:
    """`function` under the autocast now in force, whenever it is called."""
    dtypes = _autocast_dtypes()
    return partial(_call_under, dtypes, function) if dtypes else function


def without_autocast(function: Callable[..., T], *arguments: Any) -> T:
    dtypes = _autocast_dtypes()
    return _call_under(dict.fromkeys(dtypes), function, *arguments) if dtypes else function(*arguments)


def undo_autocast(array: Array, like: Array) -> Array:
    return array.to(like.dtype) if array.dtype == _autocast_dtypes().get(array.device.type) else array


def _float32_modes(device: str) -> list[str]:
    backends: Any = torch.backends
    if device == "cuda":
        return [backends.cuda.matmul.fp32_precision, backends.cudnn.conv.fp32_precision]
    return [backends.mkldnn.matmul.fp32_precision, backends.mkldnn.conv.fp32_precision]


def rounding_unit(like: Array) -> float:
    units, device = [torch.finfo(like.dtype).eps], like.device.type
    if like.dtype != torch.float64:
        units.append(torch.finfo(_autocast_dtypes().get(device, like.dtype)).eps)
        units += [_EPSILONS.get(mode, 0.0) for mode in _float32_modes(device)]
    return max(units)


class _ProcessWide:
    """A setting that all threads share: the first to enter makes it, and the last to leave undoes it."""

    def __init__(self, setting: Callable[[], AbstractContextManager[Any]]) -> None:
        self._setting, self._undo = setting, ExitStack()
        self._lock, self._holders = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._undo.enter_context(self._setting())
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._undo.close()


unfused_attention = _ProcessWide(lambda: sdpa_kernel(SDPBackend.MATH))
_eager_stance = _ProcessWide(lambda: torch.compiler.set_stance("force_eager"))


def compiler_loaded() -> bool:
    """Importing the compiler takes seconds, and until someone has, nothing is compiled."""
    return "torch._dynamo" in sys.modules


def uncompiled() -> AbstractContextManager[None]:
    """Compiled functions run as written. Their backward has no derivative, and cannot skip the weights."""
    return _eager_stance if compiler_loaded() else nullcontext()
