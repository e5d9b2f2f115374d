"""A unit of work (`Case`) and what it yields (`Record`)."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

BACKENDS = ("torch", "jax")
"""The frameworks, and the names of our own subjects on them."""
DTYPES = ("float64", "float32")
MAX_SEED = 2**31 - 1


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    REFUSED = "refused"
    UNSUPPORTED = "unsupported"
    INCONCLUSIVE = "inconclusive"
    ERROR = "error"
    CAPPED = "capped"


@dataclass(frozen=True, kw_only=True)
class Record:
    """One line of `results.jsonl`."""

    subject: str
    backend: str
    construction: str
    problem: str
    check: str
    verdict: Verdict
    mode: str = ""
    dtype: str = "float64"
    device: str = "cpu"
    seed: int = 0
    quantity: str = ""
    error: float | None = None
    bound: float | None = None
    expected: str = ""
    observed: str = ""
    message: str = ""
    width: int | None = None
    seconds: float | None = None
    first_call_seconds: float | None = None
    peak_bytes: int | None = None
    details: dict[str, Any] = field(default_factory=dict)

    # The runner fills in the rest.
    case: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    hardware: str = ""
    rerun: str = ""
    known: str = ""
    """The baseline's reason, if this failure is a known one."""

    @property
    def failed(self) -> bool:
        """An undecided case is no pass, so it blocks too. Our own backends may not even refuse one."""
        if self.verdict == Verdict.REFUSED:
            return self.subject in BACKENDS
        return self.verdict in (Verdict.FAIL, Verdict.ERROR, Verdict.INCONCLUSIVE)

    @property
    def counts(self) -> bool:
        """Whether something was judged, with an outcome that the user accepts. A run needs one of these."""
        return self.verdict == Verdict.PASS or bool(self.known)

    @property
    def blocks(self) -> bool:
        return self.failed and not self.known


@dataclass(frozen=True, kw_only=True)
class Case:
    """Plain data, so that it can be sent to any worker."""

    job: str
    """`module:function`, called in a worker with this case; returns its records."""
    subject: str
    """A registered name or `FILE.py:NAME`."""
    backend: str
    construction: str
    problem: str
    check: str
    mode: str = ""
    dtype: str = "float64"
    device: str = "cpu"
    seed: int = 0
    settings: dict[str, Any] = field(default_factory=dict)
    group: str = ""
    """Cases of one group share compilations, so they go to one worker."""
    timed: bool = False
    """A timed case never shares its cores."""
    time_cap: float | None = None
    """Seconds after which the case is stopped as `capped`. It replaces the run's time-out."""
    memory_cap: int | None = None
    """Resident bytes of the worker above which the case is stopped as `capped`."""

    @property
    def id(self) -> str:
        settings = [f"{key}={value}" for key, value in sorted(self.settings.items())]
        parts = [self.subject, self.construction, self.problem, self.check, self.mode, self.dtype]
        return "/".join([*filter(None, parts), *settings, f"seed={self.seed}"])

    def record(self, verdict: Verdict, **fields: Any) -> Record:
        """A record that carries this case's identity."""
        shared = ("subject", "backend", "construction", "problem", "check", "mode", "dtype", "device", "seed")
        return Record(verdict=verdict, **{name: getattr(self, name) for name in shared} | fields)


@dataclass(frozen=True)
class Outcome:
    """A finished case. It has at least one record."""

    case: Case
    records: list[Record]
