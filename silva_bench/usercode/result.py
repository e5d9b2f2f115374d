"""What `check_gradient` and `check_transition` return."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from silva_bench.records import Verdict


def worst_verdict(verdicts: Iterable[Verdict | None]) -> Verdict:
    seen = set(verdicts)
    return next((worst for worst in (Verdict.FAIL, Verdict.INCONCLUSIVE) if worst in seen), Verdict.PASS)


@dataclass(frozen=True, repr=False)
class CheckResult:
    """Rows of one dataclass type, each with a `verdict` (None for a plain measurement) and a `message`."""

    rows: tuple[Any, ...]

    @property
    def verdict(self) -> Verdict:
        return worst_verdict(row.verdict for row in self.rows)

    @property
    def ok(self) -> bool:
        """Whether everything was shown to hold. An inconclusive result is neither ok nor failed."""
        return self.verdict is Verdict.PASS

    def __bool__(self) -> bool:
        # Otherwise `assert check_gradient(...)` would hold for any result.
        return self.ok

    def raise_if_failed(self) -> None:
        """Raise `AssertionError` with the table, unless the verdict is `pass`."""
        if not self.ok:
            raise AssertionError(f"\n{self}")

    def to_dataframe(self) -> Any:
        import pandas

        return pandas.DataFrame([asdict(row) for row in self.rows])

    def __repr__(self) -> str:
        messages = list(dict.fromkeys(row.message for row in self.rows if row.message))
        marks = {message: f"[{number}]" for number, message in enumerate(messages, 1)}
        table = self.to_dataframe().rename(columns={"message": "note"})
        table["note"] = [marks.get(row.message, "") for row in self.rows]
        table["verdict"] = [row.verdict or "" for row in self.rows]
        lines = table.to_string(index=False, na_rep="", float_format=_number).splitlines()
        notes = [f"{mark} {message}" for message, mark in marks.items()]
        return "\n".join([*map(str.rstrip, lines), *notes, self._conclusion()])

    def _conclusion(self) -> str:
        return f"verdict: {self.verdict}"


@dataclass(frozen=True, repr=False)
class GradientResult(CheckResult):
    """`error`, `cosine` and `cause` are those of the worst term."""

    error: float = math.nan
    """The gradient's distance from the true one, as a relative 2-norm over all parameters."""
    cosine: float = math.nan
    """Of the angle between the two."""
    cause: str | None = None
    """On a failure: "forward-solve", "adjoint-solve", "approximation", "no-equilibrium" or "fault"."""

    def _conclusion(self) -> str:
        figures = f"error {self.error:.2g}, cosine {self.cosine:.3f}" + f", cause: {self.cause}" * bool(
            self.cause
        )
        return super()._conclusion() + f" ({figures})" * (not math.isnan(self.error))


def _number(value: float) -> str:
    return f"{value:.0f}" if value.is_integer() and abs(value) < 1e6 else f"{value:.3g}"
