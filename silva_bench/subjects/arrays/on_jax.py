from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax
import numpy as np

from silva_bench.running.xla import quick_compilation
from silva_bench.subjects.arrays import Array, Arrays, Tree


class FrameworkArrays(Arrays):
    xp = jax.numpy

    def _from_numpy(self, array: np.ndarray) -> Array:
        platform, _, index = self.device.partition(":")
        return jax.device_put(array, jax.devices(platform)[int(index or 0)])

    def _to_numpy(self, array: Array) -> np.ndarray:
        return np.array(array)

    @contextmanager
    def scope(self, seed: int) -> Iterator[None]:
        # Not `jax.enable_x64`, which is local to a thread: host callbacks run on others.
        before = jax.config.read("jax_enable_x64")
        jax.config.update("jax_enable_x64", self.dtype == "float64")
        try:
            yield
        finally:
            jax.config.update("jax_enable_x64", before)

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
