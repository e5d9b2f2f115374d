"""Records as strict JSON, which has no NaN or infinity: those are written as strings."""

import dataclasses
import json
import math
from typing import Any

from silva_bench.records import Record, Verdict

_NON_FINITE = ("NaN", "Infinity", "-Infinity")
_FIELDS = {field.name: field.type for field in dataclasses.fields(Record)}
_TEXT_FIELDS = {name for name, kind in _FIELDS.items() if kind is str}
_TABLE_FIELDS = {"details", "settings"}
_NUMBER_FIELDS = _FIELDS.keys() - _TEXT_FIELDS - _TABLE_FIELDS - {"verdict"}


def to_json(value: Any) -> Any:
    """`value` in JSON's own types. Arrays of any framework become lists."""
    if isinstance(value, dict):
        return {str(key): to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if hasattr(value, "tolist"):
        return to_json(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value


def encode(record: Record, **extra: Any) -> str:
    return json.dumps(to_json(vars(record) | extra), allow_nan=False)


def decode(fields: dict[str, Any]) -> Record:
    """The record in a parsed line, less any field that a later release added."""
    values = {name: value for name, value in fields.items() if name in _FIELDS}
    for name, value in values.items():
        if name in _TEXT_FIELDS:
            valid = isinstance(value, str)
        elif name in _NUMBER_FIELDS:
            values[name] = _restore(value)
            valid = isinstance(values[name], int | float | None)
        elif name in _TABLE_FIELDS:
            values[name] = _restore(value)
            valid = isinstance(value, dict)
        else:
            values[name], valid = Verdict(value), True
        if not valid:
            raise ValueError(f"{name} cannot be {value!r}")
    return Record(**values)


def _restore(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _restore(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_restore(item) for item in value]
    return float(value) if isinstance(value, str) and value in _NON_FINITE else value
