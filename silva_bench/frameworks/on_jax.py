from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from importlib import import_module
from typing import Any

import equinox
import jax
import numpy as np

from silva_bench.errors import InputError
from silva_bench.frameworks import Array, Arrays, Build, Tree, total
from silva_bench.frameworks.jax_notes import noted
from silva_bench.frameworks.meters import Call, Prepare
from silva_bench.frameworks.models.jax_programs import trace
from silva_bench.running.xla import jax_device, quick_compilation
from silva_problems.namespace import with_layers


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
    xp = with_layers(
        jax.numpy,
        gelu=partial(jax.nn.gelu, approximate=False),
        sigmoid=jax.nn.sigmoid,
        softmax=jax.nn.softmax,
        conv2d=lambda x, kernel: jax.lax.conv(x, kernel, (1, 1), "SAME"),
    )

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

    def value_and_gradient(self, build: Build, jit: bool = True, timed: bool = True) -> Prepare:
        def prepare() -> Call:
            loss, params, *inputs = build()
            learned, rest = equinox.partition(params, equinox.is_inexact_array)
            leaves, structure = jax.tree.flatten(learned)

            @jax.value_and_grad
            def both(leaves: list[Array], *inputs: Tree) -> Array:
                return total(loss(equinox.combine(jax.tree.unflatten(structure, leaves), rest), *inputs))

            arguments = jax.block_until_ready((jax.device_put(leaves), *inputs))
            if jit:
                return _Program(both, arguments, None if timed else quick_compilation())
            return lambda: jax.block_until_ready(both(*arguments))

        # A compiled program cannot change its inputs.
        return cache(prepare) if jit else prepare

    def value(self, function: Callable[..., Array], *inputs: Tree) -> Call:
        return _Program(function, inputs)

    def trainable(self, params: Any) -> list[Array]:
        return [leaf for leaf in jax.tree.leaves(params) if equinox.is_inexact_array(leaf)]

    def on_host(self, array: Array) -> bool:
        return all(device.platform == "cpu" for device in jax.device_put(array).devices())

    def default_device(self) -> AbstractContextManager[Any]:
        return jax.default_device(jax_device(self.device))

    def start_cold(self) -> None:
        # JAX takes its LAPACK from there on first use, and an import costs a first call a second compilation.
        import_module("scipy.linalg")
        self.value(lambda x: x + 1, self.native(1))()
        jax.clear_caches()

    def _device_peak_bytes(self, call: Call) -> int | None:
        # The device allocator's peak cannot be reset, but XLA plans every buffer of a program ahead.
        if not isinstance(call, _Program):
            return None
        plan = call.compiled.lower(*call.arguments).compile().memory_analysis()
        return plan.temp_size_in_bytes + plan.output_size_in_bytes

    def noted(self, note: Callable[[], None], result: Array) -> Array:
        return noted(note, result)

    def observe(self, call: Call) -> None:
        call()
        # Callbacks may still be pending when the outputs are ready.
        jax.effects_barrier()


class _Program:
    """A call that is compiled when first made, and waits for its outputs."""

    def __init__(self, function: Callable[..., Tree], inputs: Tree, options: Any = None) -> None:
        self.function, self.inputs, self.options = function, inputs, options
        self.compiled: Any = None

    def __call__(self) -> Tree:
        if self.compiled is None:
            self._trace()
        return jax.tree.unflatten(self.outputs, jax.block_until_ready(self.compiled(*self.arguments)))

    def _trace(self) -> None:
        if not (traced := trace(self.function, *self.inputs)):
            raise InputError("this code needs the values of its arrays, so declare it with jit=False")
        program, self.outputs = traced
        # Captured arrays become arguments: XLA would do a constant's share of the work while compiling.
        self.arguments = [jax.device_put(program.consts), *jax.tree.leaves(self.inputs)]
        self.compiled = jax.jit(partial(jax.core.eval_jaxpr, program.jaxpr), compiler_options=self.options)
