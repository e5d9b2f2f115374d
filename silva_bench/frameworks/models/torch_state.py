"""Evaluate a torch model on copies, so that evaluations start alike and the user's data is not written."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeGuard

import torch
from torch import Tensor
from torch.nn.modules.module import register_module_forward_pre_hook

from silva_bench.frameworks.models.captured import random_rewinder, reachable

Twins = dict[int, tuple[Tensor, Tensor]]
"""By the id of a tensor: that tensor, which keeps the id taken, and the one to use in its place."""

FLOAT64_OF = {
    torch.float32: torch.float64,
    torch.float16: torch.float64,
    torch.bfloat16: torch.float64,
    torch.complex64: torch.complex128,
}
_LARGEST_GUARDED = 2**24
"""A larger tensor outside any module is taken for a data set, and not copied."""


class ModelState:
    """The modules, tensors and random generators that `roots` can reach, as they are now."""

    def __init__(self, *roots: Any) -> None:
        self._objects = reachable(*roots)
        self.rewind = random_rewinder(self._objects)
        self.modules: dict[int, torch.nn.Module] = {}
        self._dicts: list[tuple[Any, dict[str, Any]]] = []
        self._slots: list[tuple[Any, str, Tensor]] = []
        self._saved: dict[int, tuple[Tensor, Tensor, Tensor | None]] = {}
        for item in self._objects:
            if issubclass(type(item), torch.nn.Module):
                self._add_module(item)
            elif _is_plain(item) and (item.numel() <= _LARGEST_GUARDED or item.requires_grad):
                self._add_tensor(item)
        self._start: dict[int, Tensor] = {}
        self._held: list[Any] = []

    def _add_tensor(self, tensor: Tensor) -> None:
        if id(tensor) not in self._saved:
            self._saved[id(tensor)] = tensor, tensor.data, tensor.grad if tensor.is_leaf else None

    def _add_module(self, module: torch.nn.Module) -> None:
        self.modules[id(module)] = module
        self._dicts.append((vars(module), dict(vars(module))))
        for slots in (module._parameters, module._buffers):
            if isinstance(slots, dict):
                self._dicts.append((slots, dict(slots)))
            for name, tensor in slots.items():
                if _is_plain(tensor):
                    self._add_tensor(tensor)
                    self._slots.append((slots, name, tensor))

    @contextmanager
    def discovering(self) -> Iterator[None]:
        """Also guard the modules that run inside this, however they were reached."""

        def guard(module: torch.nn.Module, _: Any) -> None:
            known = len(self._saved)
            for part in module.modules():
                if id(part) not in self.modules:
                    self._add_module(part)
            for tensor, data, _grad in list(self._saved.values())[known:]:
                tensor.data = data.clone()

        with register_module_forward_pre_hook(guard):
            yield

    def power_iterations(self) -> list[Any]:
        """The spectral norms, of torch and of torchdeq, which refine their singular vectors at each call."""
        holders = (item for item in self._objects if type(item).__name__.endswith("SpectralNorm"))
        return [item for item in holders if hasattr(item, "n_power_iterations")]

    def hold_singular_vectors(self, holders: list[Any]) -> None:
        """Start later evaluations from the present vectors, and keep those fixed, as autodiff takes them."""
        for _, name, tensor in self._slots:
            if name.endswith(("_u", "_v")) and not tensor.requires_grad:
                self._start[id(tensor)] = tensor.data.clone()
        self._dicts += [(vars(item), dict(vars(item))) for item in holders if id(item) not in self.modules]
        self._held = holders

    def load(self, values: dict[int, Tensor], float64: bool) -> Twins:
        """Put copies in place, with `values` by id. A tensor keeps its dtype: a promoted one gets a twin."""
        self.restore()
        for holder in self._held:
            holder.n_power_iterations = 0
        twins: Twins = {}
        in_modules = {id(tensor) for _, _, tensor in self._slots}
        for key, (tensor, data, _) in self._saved.items():
            source = values.get(key, self._start.get(key, data))
            if float64 and tensor.dtype in FLOAT64_OF and (key in values or key in in_modules):
                twin = torch.empty_like(data, dtype=FLOAT64_OF[data.dtype]).copy_(source)
                is_parameter = isinstance(tensor, torch.nn.Parameter)
                twins[key] = tensor, torch.nn.Parameter(twin, False) if is_parameter else twin
                twins[key][1].requires_grad_(tensor.requires_grad)
            tensor.data = torch.empty_like(data).copy_(source)
            if tensor.is_leaf:
                tensor.grad = None
        for key, (view, _, _) in self._saved.items():
            if key not in values and id(view._base) in values:
                self._follow_base(view, twins)
        for slots, name, tensor in self._slots:
            if id(tensor) in twins:
                slots[name] = twins[id(tensor)][1]
        return twins

    def _follow_base(self, view: Tensor, twins: Twins) -> None:
        """A view of a parameter that was taken outside the loss must see the parameter's new values."""
        (_, data, _), (base, base_data, _) = self._saved[id(view)], self._saved[id(view._base)]
        layout = data.shape, data.stride(), data.storage_offset() - base_data.storage_offset()
        view.data = base.data.as_strided(*layout)
        if id(base) in twins:
            twins[id(view)] = view, twins[id(base)][1].as_strided(*layout)

    def restore(self) -> None:
        self.rewind()
        for live, saved in self._dicts:
            live.clear()
            live.update(saved)
        for slots, name, tensor in self._slots:
            if not isinstance(slots, dict):  # a TorchScript module's
                slots[name] = tensor
        for tensor, data, grad in self._saved.values():
            tensor.data = data
            if tensor.is_leaf:
                tensor.grad = grad


def _is_plain(tensor: Any) -> TypeGuard[Tensor]:
    return (
        issubclass(type(tensor), Tensor)
        and not torch.nn.parameter.is_lazy(tensor)
        and tensor.layout is torch.strided
        and not (tensor.is_meta or tensor.is_nested or tensor.is_inference())
    )
