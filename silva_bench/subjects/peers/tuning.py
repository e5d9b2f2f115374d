"""A library's tuned modes: every combination of its options, and which of them a cell is worth trying in."""

import itertools
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from silva_bench.subjects import PEERS, Subject
from silva_bench.subjects.modes import TUNED, Mode

# The libraries' default ridges are absolute, and switch Anderson off once residuals are small.
RIDGE = 1e-30
# From this contraction on, long histories and Newton's method leave plain iteration far behind.
SLOW = 0.95
# A compiled solve cannot be interrupted, so one that stalls must end by itself.
GMRES_RESTARTS, NEWTON_STEPS = 200, 30
RACED_TABLEAUX = ("radau-iia-3", "gauss-2", "gauss-3")

Choices = dict[str, Sequence[Any]]
"""Each option's values, the likeliest winner first."""


@dataclass(frozen=True)
class Difficulty:
    unknowns: int
    """In each row."""
    batch: int
    contraction: float = 0.0
    symmetric: bool = False

    @property
    def slow(self) -> bool:
        return self.contraction >= SLOW


def tuned_modes(shared: Mapping[str, Any] | None = None, **options: Sequence[Any]) -> dict[str, Mode]:
    """A mode for each combination of `options`, named like "solver=plain,linear=gmres", plus `shared`."""
    settings = [dict(zip(options, values, strict=True)) for values in itertools.product(*options.values())]
    return {
        ",".join(f"{name}={value}" for name, value in setting.items()): Mode(
            {**(shared or {}), **setting}, traits=[TUNED]
        )
        for setting in settings
    }


def worth_trying(subject: Subject, function: str, difficulty: Difficulty) -> Choices:
    """What `choices(function, difficulty)` in a peer's file says; nothing for any other subject."""
    adapter = (
        sys.modules.get(f"{__package__}.{subject.name.replace('-', '_')}") if subject.name in PEERS else None
    )
    if getattr(adapter, "SUBJECT", None) is not subject or not hasattr(adapter, "choices"):
        return {}
    return adapter.choices(function, difficulty)  # type: ignore[union-attr]
