"""The stage equations of one implicit Runge-Kutta step, packed as u = [Y_1..Y_s, Z_1..Z_s, z_end]."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from silva_bench.backends import Array, Backend, Map
from silva_bench.constructions.tableaux import Tableau
from silva_bench.constructions.validation import require_like
from silva_bench.errors import InputError
from silva_bench.solvers.criteria import epsilon

Field = Callable[..., Array]

INSIDE = 2
"""In units of eps |t|: how far a node on the edge of a step is moved in, to clear the rounding of a grid."""
_NEEDS_A_LOOP = ("data-dependent control flow", "requires_grad_()", "does not require grad")
"""From the errors of torch's `vmap` on an `if` and on `autograd.grad`, which are sound point by point."""


@dataclass(frozen=True)
class Dae:
    """A user's equations for one state vector, mapped over `(batch, points, n)` arrays."""

    be: Backend
    dynamics: Field
    constraint: Field | None
    time_dependent: bool
    args: tuple[Array, ...] = ()
    """Further arguments of both, with one row for each sample."""

    @staticmethod
    def of(be: Backend, dynamics: Field, constraint: Field | None, time_dependent: bool) -> "Dae":
        if not callable(dynamics) or not (constraint is None or callable(constraint)):
            raise InputError("dynamics and constraint must be callable")
        called = None if constraint is None else be.as_called(constraint)
        return Dae(be, be.as_called(dynamics), called, time_dependent)

    def on_rows(self, choose: Map) -> "Dae":
        return replace(self, args=tuple(map(choose, self.args))) if self.args else self

    def _checked(self, name: str, *arguments: Array) -> Array:
        like = arguments[self.time_dependent + (name == "constraint")]
        return require_like(self.be, f"the value of {name}", getattr(self, name)(*arguments), like)

    def _map(self, names: tuple[str, ...], times: Array, y: Array, z: Array) -> list[Array]:
        """The named functions at every point. `times` is `(batch or 1, points or more)`."""
        xp, (batch, points) = self.be.xp, y.shape[:2]

        def at_point(*arguments: Array) -> list[Array]:
            return [self._checked(name, *arguments) for name in names]

        def spread(values: Array) -> Array:
            return xp.broadcast_to(values, (batch, points, *values.shape[2:]))

        clock = [spread(times[:, :points])] if self.time_dependent else []
        arrays = *clock, y, z, *(spread(arg[:, None]) for arg in self.args)
        arguments = [array.reshape(batch * points, *array.shape[2:]) for array in arrays]
        try:
            values = self.be.vmap(at_point)(*arguments)
        except RuntimeError as error:
            if not any(cause in str(error) for cause in _NEEDS_A_LOOP):
                raise
            values = list(map(xp.stack, zip(*map(at_point, *arguments), strict=True)))
        return [value.reshape(batch, points, -1) for value in values]

    def slopes(self, times: Array, y: Array, z: Array) -> Array:
        return self._map(("dynamics",), times, y, z)[0]

    def violations(self, times: Array, y: Array, z: Array) -> Array:
        return self._map(("constraint",), times, y, z)[0]

    def slopes_and_violations(self, times: Array, y: Array, z: Array) -> list[Array]:
        if self.constraint is None:
            return [self.slopes(times, y, z), z]
        return self._map(("dynamics", "constraint"), times, y, z)

    def constraint_at(self, time: Array, y: Array) -> Map:
        """g as a function of `(batch, m)` algebraic states alone."""
        return lambda z: self.violations(time[:, None], y[:, None], z[:, None])[:, 0]


def inside(be: Backend, time: Array, step_size: Array) -> Array:
    """The shift from the start of a step into it, past an input that switches there."""
    xp = be.xp
    start, length = be.stop_gradient(time), be.stop_gradient(step_size)
    rounding = INSIDE * epsilon(be, time) * xp.maximum(abs(start), abs(start + length))
    return xp.sign(length) * xp.minimum(rounding, abs(length) / 4)


class Stages:
    """z_end is left out of u where the step ends on its last stage, as Radau IIA and Lobatto IIIC do."""

    def __init__(
        self,
        dae: Dae,
        tableau: Tableau,
        y: Array,
        z: Array,
        time: Array,
        step_size: Array,
        fraction: Array = None,
    ) -> None:
        """`time` and `step_size` are vectors with one entry, or one for each sample."""
        self.dae, self.be, self.tableau = dae, dae.be, tableau
        self.y, self.z, self.time, self.step_size = y[:, None], z[:, None], time, step_size
        self.fraction = fraction
        self.arguments = y, time, step_size
        """All that the residual of a rollout's step depends on, besides u."""
        self.count = len(tableau.b)
        self.differential_size = self.count * y.shape[1]
        self.nodes = tableau.c if tableau.ends_on_last_stage else (*tableau.c, 1.0)
        self.length = (step_size if fraction is None else step_size * fraction)[:, None, None]
        self.a = self.be.constant(tableau.a, y)
        self.times = self._times() if dae.time_dependent else None

    def _times(self) -> Array:
        be, y = self.be, self.y
        inward = be.constant([(node == 0) - (node == 1) for node in self.nodes], y)
        offsets = self.step_size[:, None] * be.constant(self.nodes, y)
        return self.time[:, None] + (offsets + inside(be, self.time, self.step_size)[:, None] * inward)

    def on_rows(self, choose: Map) -> "Stages":
        """The same step for the samples `choose(states)`."""
        given = self.time, self.step_size, self.fraction
        clock = (values if values is None or len(values) == 1 else choose(values) for values in given)
        return Stages(
            self.dae.on_rows(choose), self.tableau, choose(self.y[:, 0]), choose(self.z[:, 0]), *clock
        )

    def shortened(self, fraction: Array) -> "Stages":
        """The step with each sample's increments scaled by its `fraction`. The nodes stay where they are."""
        return Stages(self.dae, self.tableau, self.y[:, 0], self.z[:, 0], self.time, self.step_size, fraction)

    def pack(self, y: Array, z: Array) -> Array:
        return self.be.xp.concat([y] * self.count + [z] * len(self.nodes), axis=1)

    def guess(self) -> Array:
        return self.pack(self.y[:, 0], self.z[:, 0])

    def unpack(self, u: Array) -> tuple[Array, Array]:
        """Y as `(batch, s, n)`, and every z as `(batch, points, m)`."""
        rows, split = len(u), self.differential_size
        all_z = u[:, split:].reshape(rows, len(self.nodes), self.z.shape[2])
        return u[:, :split].reshape(rows, self.count, self.y.shape[2]), all_z

    def _slopes(self, stage_y: Array, all_z: Array) -> Array:
        return self.dae.slopes(self.times, stage_y, all_z[:, : self.count])

    def endpoint(self, stage_y: Array, all_z: Array) -> Array:
        be, weights = self.be, self.tableau.endpoint_weights
        if self.tableau.ends_on_last_stage:
            return stage_y[:, -1:]
        if weights is None:
            return self.y + self.length * be.mix(
                be.constant([self.tableau.b], stage_y), self._slopes(stage_y, all_z)
            )
        return self.y + be.mix(be.constant(weights[None], stage_y), stage_y - self.y)

    def residual(self, u: Array) -> Array:
        """Minus the specification's R(u), the sign that the solvers use."""
        xp, dae, rows = self.be.xp, self.dae, len(u)
        stage_y, all_z = self.unpack(u)
        if dae.constraint is None or self.tableau.ends_on_last_stage:
            slopes, violations = dae.slopes_and_violations(self.times, stage_y, all_z[:, : self.count])
        else:
            all_y = xp.concat([stage_y, self.endpoint(stage_y, all_z)], axis=1)
            slopes, violations = self._slopes(stage_y, all_z), dae.violations(self.times, all_y, all_z)
        differential = (self.y - stage_y + self.length * self.be.mix(self.a, slopes)).reshape(rows, -1)
        if dae.constraint is None:
            return differential
        return xp.concat([differential, -violations.reshape(rows, -1)], axis=1)
