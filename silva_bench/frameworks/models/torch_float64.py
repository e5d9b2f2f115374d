"""Run unedited torch code in float64, captured data and inner casts included, with the same draws."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack, _pop_mode_temporarily
from torch.utils._python_dispatch import _disable_current_modes

from silva_bench.frameworks.models.torch_state import FLOAT64_OF, Twins

_CASTS = {Tensor.float: Tensor.double, Tensor.half: Tensor.double, Tensor.bfloat16: Tensor.double}
# From one seed, these draw other numbers in float64. Dropout and the other samplers draw the same.
_FACTORIES = {torch.rand, torch.randn, torch.rand_like, torch.randn_like}
_SAMPLERS = {*_FACTORIES, torch.normal, torch.bernoulli, Tensor.bernoulli, Tensor.normal_, Tensor.uniform_}


def map_nested(function: Callable[[Any], Any], value: Any) -> Any:
    """`function` on each item of the nested lists, tuples and dicts that torch's functions take."""
    if type(value) in (tuple, list):
        return type(value)([map_nested(function, item) for item in value])
    if type(value) is dict:
        return {key: map_nested(function, item) for key, item in value.items()}
    return function(value)


class Habits(TorchFunctionMode):
    """Notes how a loss runs as trained, and changes nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.half_precision = False
        self.draws: dict[Any, torch.dtype] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            self.half_precision |= result.dtype in (torch.float16, torch.bfloat16)
            if func in _SAMPLERS:
                self.draws[func] = result.dtype
        return result


class Float64Mode(TorchFunctionMode):
    """Hands each operation the float64 twins of its tensors. Autocast and TF32 leave float64 alone."""

    def __init__(self, twins: Twins, draws: dict[Any, torch.dtype]) -> None:
        super().__init__()
        self.twins, self._draws = twins, draws
        self.intercept: Callable[[Any, Any, Any], Any] | None = None
        """If set, it is given each promoted operation to run."""
        self.observe: Callable[[Any, Any, Any, Any], None] | None = None
        """If set, it is told of each promoted operation and its result."""

    def promote(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            if value.dtype not in FLOAT64_OF:
                return value
            if id(value) not in self.twins:
                with torch.enable_grad():
                    self.twins[id(value)] = value, value.to(FLOAT64_OF[value.dtype])
            return self.twins[id(value)][1]
        kind = type(value)
        if kind is tuple or kind is list:
            return kind([self.promote(item) for item in value])
        return FLOAT64_OF.get(value, value) if kind is torch.dtype else value

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args = [self.promote(value) for value in args]
        kwargs = {name: self.promote(value) for name, value in kwargs.items()} if kwargs else {}
        if func in self._draws:
            return self._draw(func, args, kwargs)
        if func is Tensor.type and len(args) > 1 and "Float" in str(args[1]):
            func, args = Tensor.double, args[:1]
        func = _CASTS.get(func, func)
        result = self.intercept(func, args, kwargs) if self.intercept else func(*args, **kwargs)
        if self.observe:
            self.observe(func, args, kwargs, result)
        return result

    def _draw(self, func: Any, args: list[Any], kwargs: dict[str, Any]) -> Tensor:
        dtype = self._draws[func]
        lowered, options = map_nested(lambda x: x.to(dtype) if isinstance(x, Tensor) else x, (args, kwargs))
        if func in _FACTORIES or not any(isinstance(x, Tensor) for x in (*args, *kwargs.values())):
            options["dtype"] = dtype
        drawn = func(*lowered, **options)
        return args[0].copy_(drawn) if func.__name__.endswith("_") else drawn.to(FLOAT64_OF.get(dtype, dtype))

    @contextmanager
    def running(self) -> Iterator[None]:
        before = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            with self:
                yield
        finally:
            torch.set_default_dtype(before)


@contextmanager
def without_modes() -> Iterator[None]:
    """Hide what runs inside from every mode, such as a layer's own recorder."""
    with ExitStack() as stack:
        for _ in _get_current_function_mode_stack():
            stack.enter_context(_pop_mode_temporarily())
        stack.enter_context(_disable_current_modes())
        yield
