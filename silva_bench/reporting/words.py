"""Short, readable text from data of any size."""

import re
from collections.abc import Iterable, Sized

from silva_bench.running.explain import printable


def clip(text: str, limit: int) -> str:
    """One printable line of at most `limit` characters."""
    line = printable(" ".join(text.split()))
    return line if len(line) <= limit else line[: limit - 1] + "…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(names: Iterable[str], limit: int = 3) -> str:
    distinct = list(dict.fromkeys(filter(None, names)))
    rest = f" and {len(distinct) - limit:,} more" if len(distinct) > limit else ""
    return ", ".join(distinct[:limit]) + rest


def left_out(items: Sized, limit: int, kind: str) -> list[str]:
    """A sentence if there are more than `limit` items, else none."""
    return [f"Only {limit} of {len(items):,} {kind} are shown."] if len(items) > limit else []


def slug(title: str) -> str:
    """Safe as a file name, an anchor and a link, whatever the title holds."""
    return "-".join(re.findall("[a-z0-9]+", title.lower()))[:80]
