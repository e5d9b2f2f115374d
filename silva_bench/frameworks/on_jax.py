from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax
import numpy as np

from silva_bench.frameworks import Array, Arrays, Tree
from silva_bench.running.xla import jax_device, quick_compilation


def configure(dtype: str, device: str) -> dict[str, object]:
    """Set JAX's flags for this dtype and device, and return their earlier values."""
    flags: dict[str, object] = {"jax_enable_x64": dtype == "float64"}
    if device != "cpu":
        # A GPU would round float32 products to TF32, far outside the bounds for float32.
        flags["jax_default_matmul_precision"] = "highest"
    return _update(flags)


def _update(flags: dict[str, object]) -> dict[str, object]:
    # Not JAX's context managers, which are local to a thread: host callbacks run on others.
    before = {name: getattr(jax.config, name) for name in flags}
    for name, value in flags.items():
        jax.config.update(name, value)
    return before


class FrameworkArrays(Arrays):
    xp = jax.numpy

    def _from_numpy(self, array: np.ndarray) -> Array:
        return jax.device_put(array, jax_device(self.device))

    def _to_numpy(self, array: Array) -> np.ndarray:
        return np.array(array)

    @contextmanager
    def scope(self, seed: int) -> Iterator[None]:
        before = configure(self.dtype, self.device)
        try:
            yield
        finally:
            _update(before)

    def compile(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        return jax.jit(function, compiler_options=quick_compilation())

    def pullback(
        self,
        function: Callable[..., tuple[Array, Tree]],
        inputs: tuple[Array, ...],
        cotangent: Array,
        nested: bool = False,
    ) -> tuple[Tree, tuple[Array, ...]]:
        _, backward, extra = jax.vjp(function, *inputs, has_aux=True)
        return extra, backward(cotangent)

    def pushforward(
        self, function: Callable[..., Array], inputs: tuple[Array, ...], tangents: tuple[Array, ...]
    ) -> Array:
        return jax.jvp(function, inputs, tangents)[1]

    def vmap(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        return jax.vmap(function)

    def live_arrays(self) -> int:
        return len(jax.live_arrays())

    @contextmanager
    def compilations(self) -> Iterator[list[str]]:
        events: list[str] = []

        def listen(event: str, duration_secs: float, **details: object) -> None:
            if event.endswith("backend_compile_duration"):
                events.append(event)

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            yield events
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)
