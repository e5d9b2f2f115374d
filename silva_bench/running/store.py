"""A run on disk: `run.json`, written once, and `results.jsonl`, appended case by case."""

import fcntl
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from silva_bench.errors import InputError
from silva_bench.records import Record
from silva_bench.running.encoding import decode, encode, to_json

FORMAT = "silva-bench-run"
FORMAT_VERSION = 1
INFO_FILE = "run.json"
RESULTS_FILE = "results.jsonl"

_MUST_MATCH_TO_RESUME = {
    "code": "other code",
    "versions": "other package versions",
    "plan": "other settings",
}


@dataclass(frozen=True)
class Run:
    path: Path
    info: dict[str, Any]
    """The contents of `run.json`."""
    records: list[Record]
    warnings: list[str]
    """What a reader should be told, such as that the run was interrupted."""


def read_run(path: str | Path) -> Run:
    """Open the run in a folder, given the folder or either of its files."""
    folder = Path(path)
    if folder.name in (INFO_FILE, RESULTS_FILE):
        folder = folder.parent
    info = _read_info(folder)
    records, _, cut_off = _read_results(folder / RESULTS_FILE)
    if not records:
        raise InputError(f"{folder} is an empty run: it has no complete record")
    warnings = []
    if cut_off:
        warnings.append(f"{folder}: the last line is cut off; the case it belongs to was left out")
    finished = len({record.case for record in records} - {""})
    if finished < info["cases"]:
        warnings.append(f"{folder}: the run is incomplete, with {finished} of {info['cases']} cases")
    return Run(folder, info, records, warnings)


class RunWriter:
    """Appends to a run. `records` holds all that is stored, a resumed run's earlier ones too."""

    def __init__(self, results: BinaryIO, records: list[Record]) -> None:
        self._results = results
        self.records = records

    def append(self, records: Sequence[Record]) -> None:
        """Store all records of one case. Each line gives their count, so a reader can tell a torn write."""
        lines = "".join(encode(record, case_records=len(records)) + "\n" for record in records)
        self._results.write(lines.encode())
        self._results.flush()
        self.records.extend(records)


@contextmanager
def write_run(folder: Path, info: dict[str, Any], *, resume: bool = False) -> Iterator[RunWriter]:
    """Start a run in `folder`, or continue the one that is there."""
    if resume:
        _require_same(folder, _read_info(folder), info)
    else:
        _require_unused(folder)
    with _open_results(folder) as results:
        try:
            fcntl.flock(results, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"the run in {folder} is still going on in another process") from None
        if not resume:
            # Again, since another process may have had the lock in between.
            _require_unused(folder)
            _write_info(folder, info)
        records, size, _ = _read_results(folder / RESULTS_FILE)
        results.truncate(size)
        yield RunWriter(results, records)


def _require_unused(folder: Path) -> None:
    results = folder / RESULTS_FILE
    if (folder / INFO_FILE).exists() or (results.exists() and results.stat().st_size):
        raise InputError(f"{folder} already holds a run; choose another --out, or add --resume")


def _open_results(folder: Path) -> BinaryIO:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return (folder / RESULTS_FILE).open("ab")
    except OSError as error:
        raise InputError(f"cannot write a run to {folder}: {error.strerror}") from None


def _write_info(folder: Path, info: dict[str, Any]) -> None:
    text = json.dumps(to_json({"format": FORMAT, "format_version": FORMAT_VERSION} | info), indent=2)
    try:
        # Whole or not at all: half of this file could be neither resumed nor replaced.
        draft = folder / f"{INFO_FILE}.partial"
        draft.write_text(text + "\n")
        draft.replace(folder / INFO_FILE)
    except OSError as error:
        raise InputError(f"cannot write a run to {folder}: {error.strerror}") from None


def _require_same(folder: Path, stored: dict[str, Any], info: dict[str, Any]) -> None:
    for key, difference in _MUST_MATCH_TO_RESUME.items():
        if stored.get(key) != info[key]:
            raise InputError(
                f"cannot resume {folder}: it was made with {difference}, by `{stored['command']}`"
            )


def _read_info(folder: Path) -> dict[str, Any]:
    if not folder.exists():
        raise InputError(f"{folder} does not exist")
    if not (folder / INFO_FILE).is_file():
        raise InputError(f"{folder} is not a silva-bench run: it has no {INFO_FILE}")
    try:
        info = json.loads((folder / INFO_FILE).read_bytes())
    except ValueError as error:
        raise InputError(f"{folder / INFO_FILE} is not valid JSON: {error}") from None
    if not isinstance(info, dict) or info.get("format") != FORMAT:
        raise InputError(f"{folder} is not a silva-bench run: its {INFO_FILE} is another program's")
    version = info.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{folder} has the newer format {version}, and this release reads up to {FORMAT_VERSION}; "
            "upgrade silva-bench"
        )
    for key, kind in {"format_version": int, "cases": int, "command": str}.items():
        if not isinstance(info.get(key), kind):
            raise InputError(f"{folder / INFO_FILE} is damaged: it has no valid {key!r}")
    return info


def _read_results(path: Path) -> tuple[list[Record], int, bool]:
    """The records of complete cases, the bytes that they take up, and whether a torn line follows."""
    records: list[Record] = []
    pending: list[Record] = []
    position = size = 0
    lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
    for number, line in enumerate(lines, 1):
        position += len(line)
        if not line.endswith(b"\n"):
            return records, size, True
        if line.isspace():
            continue
        try:
            fields = json.loads(line)
            pending.append(decode(fields))
            complete = len(pending) >= fields.get("case_records", 1)
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(f"{path}, line {number}, is not a record: {error}") from None
        if complete:
            records += pending
            pending, size = [], position
    return records, size, bool(pending)
