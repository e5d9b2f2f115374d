"""`silva_bench.workload`: a user's own model, at several widths."""

import math
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from silva_bench.errors import InputError, require_choice
from silva_bench.frameworks import Array, Arrays, arrays_for
from silva_bench.frameworks.meters import Prepare
from silva_bench.measuring.experiment import Experiment, Judgement
from silva_bench.records import BACKENDS, Verdict
from silva_bench.subjects import install_hint, is_installed
from silva_bench.subjects.loading import load_object

MAX_WIDTH = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Model:
    """A user's model to time, as `workload` describes it."""

    name: str
    backend: str
    build: Callable[[int], tuple[Callable[[Any], Any], Any]]
    widths: tuple[int, ...]
    exact: bool
    rtol: float | None
    jit: bool


def workload(
    *,
    name: str,
    backend: str,
    build: Callable[[int], tuple[Callable[[Any], Any], Any]],
    widths: Iterable[int] = (16, 32, 64),
    exact: bool = True,
    rtol: float | None = None,
    jit: bool = True,
) -> Model:
    """Describe a model to time, for `silva-bench bench --workload FILE.py:NAME`.

    Args:
        name: what records and reports call it.
        backend: "torch" or "jax".
        build: `build(width)` returns `(loss, params)`, as `check_gradient` takes them. The terms of a loss
            are added up. It is seeded and never timed. On torch it runs before every call, so that no call
            sees what another left behind.
        widths: those to measure, unless `--width` gives others.
        exact: False if the gradient is meant to be approximate, as with JFB or a loose solve. Its error is
            then reported and not judged, and it is not ranked against exact gradients.
        rtol: the relative error allowed to an exact gradient. Default: that of `check_gradient`.
        jit: whether a JAX loss is timed under `jax.jit`.

    Raises:
        InputError: if an argument is not of this form.
    """
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"a workload's name must be a non-empty string, not {name!r}")
    require_choice("backend", backend, BACKENDS)
    if not callable(build):
        raise InputError(f"build must be a function of the width, not {type(build).__name__}")
    if rtol is not None and not (isinstance(rtol, float) and 0 < rtol < 1):
        raise InputError(f"rtol must lie between 0 and 1, not {rtol!r}")
    return Model(
        name=name, backend=backend, build=build, widths=read_widths(widths), exact=exact, rtol=rtol, jit=jit
    )


def read_widths(widths: Iterable[int]) -> tuple[int, ...]:
    given = list(widths) if isinstance(widths, Iterable) else []
    if not given or not all(
        isinstance(width, int | np.integer) and 1 <= width <= MAX_WIDTH for width in given
    ):
        raise InputError(f"widths must be a list of whole numbers from 1 to {MAX_WIDTH:,}, not {widths!r}")
    return tuple(dict.fromkeys(map(int, given)))


def load_model(spec: str) -> Model:
    found = load_object(spec)
    if not isinstance(found, Model):
        raise InputError(f"{spec} is of type {type(found).__name__}; make it with silva_bench.workload(...)")
    if not is_installed(found.backend):
        raise InputError(f"{found.backend} is not installed; run: {install_hint(found.backend)}")
    return found


@dataclass(frozen=True, eq=False)
class ModelExperiment(Experiment):
    model: Model
    width: int
    seed: int = 0
    device: str = "cpu"

    @property
    def arrays(self) -> Arrays:
        # This dtype is only that of the meters' own probes, and one that every JAX setting allows.
        return arrays_for(self.model.backend, "float32", self.device)

    def scope(self) -> AbstractContextManager[None]:
        """The model runs under the flags that its own file has set."""
        return nullcontext()

    def calls(self) -> Prepare:
        return self.arrays.value_and_gradient(self._build, self.model.jit)

    def judge(self, gradient: list[Array]) -> Judgement:
        from silva_bench.usercode import check_gradient

        result = check_gradient(*self._build(), rtol=self.model.rtol, seed=self.seed)
        blocks = self.arrays.numpy(gradient)
        details = {
            "policy": "implicit" if self.model.exact else "approximate",
            "dtype": min((block.dtype for block in blocks), key=lambda dtype: dtype.itemsize).name,
            "parameters": sum(block.size for block in blocks),
            "cause": result.cause,
        }
        if not all(np.isfinite(block).all() for block in blocks):
            return Judgement(
                Verdict.FAIL, math.nan, None, "the gradient that was timed is not finite", details
            )
        if not self.model.exact and math.isfinite(result.error):
            return Judgement(Verdict.PASS, result.error, None, details=details)
        rows = [row for row in result.rows if row.verdict == result.verdict]
        message = (
            "" if result.ok else f"{rows[0].message} A workload that is meant to be so takes exact=False."
        )
        return Judgement(result.verdict, result.error, rows[0].bound, message, details)

    def _build(self) -> tuple[Callable[[Any], Any], Any]:
        with self._seeded(), self.arrays.default_device():
            built = self.model.build(self.width)
        if not (isinstance(built, tuple | list) and len(built) == 2 and callable(built[0])):
            raise InputError(
                f"build must return (loss, params), with loss a function, not {type(built).__name__}"
            )
        trainable = self.arrays.trainable(built[1])
        if not trainable:
            raise InputError(f"the params that build returned hold no trainable {self.model.backend} array")
        # Otherwise the clock would not wait for the device, and host memory would pass for the device's.
        if any(self.arrays.on_host(array) != (self.device == "cpu") for array in trainable):
            raise InputError(f"the model is not on {self.device}; say where it is with --device")
        return built[0], built[1]

    @contextmanager
    def _seeded(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(random.setstate, random.getstate())
            stack.callback(np.random.set_state, np.random.get_state())
            random.seed(self.seed)
            np.random.seed(self.seed)
            if self.model.backend == "torch":
                stack.enter_context(self.arrays.scope(self.seed))
            yield
