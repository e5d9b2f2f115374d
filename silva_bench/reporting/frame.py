"""Records as a DataFrame and as CSV."""

import json
import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from silva_bench.reporting.results import read_runs
from silva_bench.running import Run
from silva_bench.running.encoding import to_json
from silva_bench.running.explain import printable

if TYPE_CHECKING:
    from pandas import DataFrame

MEASURED = ["error", "bound", "seconds", "first_call_seconds"]
COUNTED = ["width", "peak_bytes"]
# A spreadsheet runs a cell that starts with one of these, even after white space.
FORMULA_SIGNS = ("=", "+", "-", "@")


def load_results(*runs: str | Path | Iterable[str | Path]) -> "DataFrame":
    """One row for each record of the runs in these folders, given one by one or in a list.

    The columns are `run`, the fields of a record, and `failed`. An interrupted run opens with a warning.
    """
    paths = [path for run in runs for path in ([run] if isinstance(run, str | os.PathLike) else run)]
    opened = read_runs(paths)
    for run in opened:
        for warning in run.warnings:
            warnings.warn(warning, stacklevel=2)
    return _frame(_rows(opened))


def csv_text(runs: Sequence[Run]) -> str:
    rows = [{name: _csv_cell(value) for name, value in row.items()} for row in _rows(runs)]
    return _frame(rows).to_csv(index=False)


def _rows(runs: Sequence[Run]) -> Iterable[dict[str, Any]]:
    for run in runs:
        folder = str(run.path)
        for record in run.records:
            yield {"run": folder, **vars(record), "verdict": record.verdict.value, "failed": record.failed}


def _frame(rows: Iterable[dict[str, Any]]) -> "DataFrame":
    from pandas import DataFrame

    frame = DataFrame(rows).astype(dict.fromkeys(MEASURED + COUNTED, float))
    frame[COUNTED] = frame[COUNTED].convert_dtypes()
    return frame


def _csv_cell(value: Any) -> Any:
    if isinstance(value, dict):
        return json.dumps(to_json(value))
    if not isinstance(value, str):
        return value
    text = value if value.isprintable() else printable(value)
    return f"'{text}" if text.lstrip().startswith(FORMULA_SIGNS) else text
