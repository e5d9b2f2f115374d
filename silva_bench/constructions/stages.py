"""The stage equations of one implicit Runge-Kutta step, packed as u = [Y_1..Y_s, Z_1..Z_s, z_end]."""

from collections.abc import Callable
from dataclasses import dataclass

from silva_bench.backends import Array, Backend
from silva_bench.constructions.tableaux import Tableau
from silva_bench.constructions.validation import require_like
from silva_bench.errors import InputError

Field = Callable[..., Array]


@dataclass(frozen=True)
class System:
    """A user's equations for one state vector, mapped over `(batch, points, n)` arrays."""

    be: Backend
    dynamics: Field
    constraint: Field | None
    time_dependent: bool

    def __post_init__(self) -> None:
        if not callable(self.dynamics) or not (self.constraint is None or callable(self.constraint)):
            raise InputError("dynamics and constraint must be callable")

    def _map(self, name: str, like: int, times: Array, y: Array, z: Array) -> Array:
        be, function = self.be, getattr(self, name)
        batch, points = y.shape[:2]

        def checked(*arguments: Array) -> Array:
            return require_like(be, f"the value of {name}", function(*arguments), arguments[like])

        arguments = [state.reshape(batch * points, state.shape[2]) for state in (y, z)]
        if self.time_dependent:
            arguments.insert(0, be.xp.broadcast_to(times, (batch, points)).reshape(-1))
        return be.vmap(checked)(*arguments).reshape(batch, points, -1)

    def slopes(self, times: Array, y: Array, z: Array) -> Array:
        return self._map("dynamics", -2, times, y, z)

    def violations(self, times: Array, y: Array, z: Array) -> Array:
        return self._map("constraint", -1, times, y, z)


class Stages:
    """z_end is left out of u where the step ends on its last stage, as Radau IIA and Lobatto IIIC do."""

    def __init__(
        self, system: System, tableau: Tableau, y: Array, z: Array, time: Array, step_size: Array
    ) -> None:
        self.system, self.be, self.tableau = system, system.be, tableau
        self.y, self.z, self.step_size = y[:, None], z[:, None], step_size
        self.count = len(tableau.b)
        self.differential_size = self.count * y.shape[1]
        nodes = tableau.c if tableau.ends_on_last_stage else (*tableau.c, 1.0)
        self.times = time + step_size * self.be.constant(nodes, y)
        self.scaled_a = step_size * self.be.constant(tableau.a, y)

    def guess(self) -> Array:
        return self.be.xp.concat([self.y[:, 0]] * self.count + [self.z[:, 0]] * len(self.times), axis=1)

    def unpack(self, u: Array) -> tuple[Array, Array]:
        """Y as `(batch, s, n)`, and every z as `(batch, points, m)`."""
        rows, split = len(u), self.differential_size
        return u[:, :split].reshape(rows, self.count, -1), u[:, split:].reshape(
            rows, len(self.times), self.z.shape[2]
        )

    def _slopes(self, stage_y: Array, all_z: Array) -> Array:
        return self.system.slopes(self.times[: self.count], stage_y, all_z[:, : self.count])

    def endpoint(self, stage_y: Array, all_z: Array) -> Array:
        be, weights = self.be, self.tableau.endpoint_weights
        if self.tableau.ends_on_last_stage:
            return stage_y[:, -1:]
        if weights is None:
            weighted = self.step_size * be.constant([self.tableau.b], stage_y)
            return self.y + be.mix(weighted, self._slopes(stage_y, all_z))
        return self.y + be.mix(be.constant(weights[None], stage_y), stage_y - self.y)

    def residual(self, u: Array) -> Array:
        """Minus the specification's R(u), the sign that the solvers use."""
        xp, rows = self.be.xp, len(u)
        all_y, all_z = self.unpack(u)
        differential = (self.y - all_y + self.be.mix(self.scaled_a, self._slopes(all_y, all_z))).reshape(
            rows, -1
        )
        if self.system.constraint is None:
            return differential
        if not self.tableau.ends_on_last_stage:
            all_y = xp.concat([all_y, self.endpoint(all_y, all_z)], axis=1)
        return xp.concat(
            [differential, -self.system.violations(self.times, all_y, all_z).reshape(rows, -1)], axis=1
        )
