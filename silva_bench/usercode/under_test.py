"""A user's transition with its inputs, and the solves that `check_transition` makes with it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from silva_bench.checks import bounds
from silva_bench.errors import InputError
from silva_bench.frameworks.models import bind_loss, cell_tools, framework_of
from silva_bench.subjects.ours import public_module
from silva_bench.usercode.nesting import Array, Packing, to_numpy


class TransitionUnderTest:
    """`state` and `inputs` are single arrays here, however the user's own are nested."""

    def __init__(
        self,
        transition: Callable[..., Any],
        state: Any,
        inputs: Any,
        extra: tuple[Any, ...],
        independent_rows: bool,
        tol: float | None,
        max_iter: int,
        seed: int,
    ) -> None:
        framework = framework_of(state)
        self.api, self.tools = public_module(framework), cell_tools(framework)
        self.transition, self.extra, self.max_iter, self.seed = transition, extra, max_iter, seed
        self.state_packing = Packing(self.tools, "state", state, independent_rows)
        self.input_packing = Packing(self.tools, "inputs", inputs, independent_rows)
        if len({str(getattr(leaf, "dtype", None)) for leaf in self.state_packing.leaves.values()}) > 1:
            raise InputError("the arrays of state must all be float32, or all float64")
        self.state, self.inputs = state, inputs = self.state_packing.packed, self.input_packing.packed
        self.independent_rows = independent_rows and state.ndim >= 2
        self.inputs_have_rows = state.ndim >= 2 and inputs.shape[:1] == state.shape[:1]
        self.has_times = self.inputs_have_rows and tuple(inputs.shape[1:]) in ((), (1,))
        self.dtype = str(state.dtype).removeprefix("torch.")
        self.tol = bounds.TOLERANCE[self.dtype] if tol is None else tol
        self.rng = np.random.default_rng(seed)
        self.direction = self.like(
            np.ones(inputs.shape) if self.has_times else self.rng.standard_normal(inputs.shape), inputs
        )
        self.solver = "auto"
        self.config()  # refuses a bad tolerance or budget before any work

    def like(self, values: np.ndarray, array: Array) -> Array:
        return self.tools.constant(np.array(values), array)

    def rows(self, array: Array) -> np.ndarray:
        """One row for each independent system."""
        return to_numpy(array).reshape(len(array) if self.independent_rows else 1, -1)

    def bound(self, tol: float, condition: float = 1.0) -> float:
        return bounds.bound(self.dtype, tol, condition=condition)

    def shifted(self, array: Array, rows: np.ndarray | None = None) -> Array:
        """Moved up a little, so that a state that has to be positive stays so."""
        values = to_numpy(array)
        shift = 0.1 * (np.abs(values).mean() or 1.0) * self.rng.uniform(0.5, 1.5, values.shape)
        if rows is not None:
            shift[~rows] = 0
        return array + self.like(shift, array)

    def apply(self, transition: Callable[..., Any], state: Array, inputs: Array) -> Array:
        nested = self.state_packing.unpack(state), self.input_packing.unpack(inputs)
        return self.state_packing.pack(transition(*nested, *self.extra))

    @cached_property
    def _step(self) -> Callable[[Array, Array], Array]:
        return self.tools.with_forward_mode(
            lambda z, x: self.apply(self.transition, z, x), self.state, self.inputs
        )

    def step(self, state: Array, inputs: Array = None) -> Array:
        return self._step(state, self.inputs if inputs is None else inputs)

    @cached_property
    def weights(self) -> tuple[Any, Callable[[Any, Array, Array], Array]]:
        """The trainable arrays, and one step as a function of them, a state and the inputs."""
        point = self.shifted(self.state), self.inputs
        return self.tools.weights_of(self.transition, self.extra, self.apply, *point)

    def config(self, **settings: Any) -> Any:
        solver = "broyden" if settings.get("backward_mode") == "shine" else self.solver
        return self.api.SolverConfig(
            tol=self.tol,
            max_iter=self.max_iter,
            backward_max_iter=self.max_iter,
            anderson_batch_dims=int(self.independent_rows),
            on_failure="ignore",
            **{"solver": solver} | settings,
        )

    def solve(self, **settings: Any) -> Any:
        return self.tools.run(
            lambda: self.api.solve_equilibrium(self.step, self.state, self.config(**settings))
        )

    def derivative(self, root: Array, mode: str) -> tuple[Any, np.ndarray]:
        """The report of dz/dt, with t moving the inputs along `direction`, and its right-hand side."""
        count, width = self.rows(root).shape
        own_time = self.independent_rows and self.inputs_have_rows

        def flat(z: Array, t: Array) -> Array:
            distance = t.reshape((count,) + (1,) * (self.inputs.ndim - 1)) if own_time else t[0, 0]
            return self.step(z.reshape(root.shape), self.inputs + distance * self.direction).reshape(z.shape)

        layer = self.api.SILVAPhysicsInformedEquilibrium(
            width,
            width,
            transition=flat,
            readout=lambda z: z,
            derivative_max_iter=self.max_iter,
            config=self.config(),
        )
        times = self.like(np.zeros((count, 1)), root)
        state = root.reshape(count, width)
        report = self.tools.run(
            lambda: layer.implicit_time_derivative(times, state, mode=mode, return_result=True)
        )
        source = self.tools.linearize(lambda inputs: self.step(root, inputs), self.inputs)[1](self.direction)
        return report, self.rows(source)

    def gradient(self, cotangent: Array, **settings: Any) -> tuple[np.ndarray, list[Any]]:
        """Of <cotangent, root> in the parameters and inputs, as one vector, with each solve's report."""
        reports: list[Any] = []
        config = self.config(monitor=reports.append, **settings)
        weights, step = self.weights

        def loss(params: Any) -> Array:
            result = self.api.solve_equilibrium(lambda z: step(params[0], z, params[1]), self.state, config)
            return (cotangent * result.z).sum()

        with bind_loss(loss, (weights, self.inputs)) as bound:
            reports.clear()  # binding has solved once already
            blocks = bound.gradient("loss")
        return np.concatenate([block.ravel() for block in blocks.values()]).astype(float), reports
