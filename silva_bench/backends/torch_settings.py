"""The settings of torch that a solve reads, or changes while it runs."""

import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from typing import Any, TypeVar

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from silva_bench.backends.base import TF32_EPSILON, Array
from silva_bench.backends.torch_graphs import past_hooks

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


class _Convolutions(TorchFunctionMode):
    """Notes whether an operation runs that cuDNN or oneDNN may round as a convolution."""

    found = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.found |= getattr(func, "__name__", "").startswith(("conv", "lstm", "gru", "rnn"))
        return func(*args, **(kwargs or {}))


def _convolves(evaluate: Callable[[], Any]) -> bool:
    with uncompiled(), past_hooks(), _Convolutions() as watch:
        evaluate()
    return watch.found


def rounding_unit(like: Array, evaluate: Callable[[], Any] | None = None) -> float:
    unit, device = torch.finfo(like.dtype).eps, like.device.type
    if like.dtype == torch.float64:
        return unit
    backends: Any = torch.backends
    products, convolutions = (backends.cuda, backends.cudnn) if device == "cuda" else (backends.mkldnn,) * 2
    autocast = torch.finfo(_autocast_dtypes().get(device, like.dtype)).eps
    unit = max(unit, autocast, _EPSILONS.get(products.matmul.fp32_precision, 0.0))
    # TF32 is cuDNN's default, and must not loosen the solves that never convolve.
    convolved = _EPSILONS.get(convolutions.conv.fp32_precision, 0.0)
    return convolved if convolved > unit and (evaluate is None or _convolves(evaluate)) else unit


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
