"""The meters have moved to `frameworks`."""

from silva_bench.frameworks.meters import Call, Timing, host_peak_bytes, time_once  # noqa: F401
from silva_bench.frameworks.meters import time_interleaved as _interleaved
from silva_bench.frameworks.meters import yardstick as _yardstick

yardstick = _yardstick()


def time_interleaved(calls, seconds, min_rounds=3):  # type: ignore
    return _interleaved([lambda call=call: call for call in calls], seconds, min_rounds)


def time_steady(call, seconds, min_rounds=3):  # type: ignore
    return time_interleaved([call], seconds, min_rounds)[0]
