"""The meters, on jobs of known duration and size."""

import threading

import numpy as np
import pytest

from silva_bench.measuring import meters
from silva_bench.measuring.frameworks import framework

MEGABYTE = 1_000_000


class Clock:
    """Stands in for the real clock, so that a job's duration is known exactly."""

    def __init__(self):
        self.now, self.order = 0.0, []

    def job(self, *durations):
        def call():
            self.now += durations[self.order.count(call) % len(durations)]
            self.order.append(call)

        return call


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(meters, "perf_counter", lambda: clock.now)
    return clock


def test_rivals_take_turns_and_each_gets_its_own_time(clock):
    slow, slower = clock.job(0.1), clock.job(0.3)
    first, second = meters.time_interleaved([slow, slower], seconds=1.9)
    assert clock.order == [slow, slower] * 5
    assert (first.median, second.median) == pytest.approx((0.1, 0.3))


def test_a_short_call_is_repeated_within_a_sample(clock):
    timing = meters.time_steady(clock.job(3e-3), seconds=0)
    assert timing.samples == pytest.approx([3e-3] * 3)
    assert len(clock.order) == 12


def test_an_outlier_moves_neither_the_median_nor_the_spread(clock):
    timing = meters.time_steady(clock.job(1, 2, 3, 4, 100), seconds=0, min_rounds=5)
    assert (timing.fastest, timing.median, timing.spread) == (1, 3, 2)
    assert meters.Timing((1.0,)).spread is None


def test_the_peak_is_what_is_held_at_once_not_before_or_in_all():
    held_before = np.ones(20 * MEGABYTE, np.uint8)

    def job():
        for _ in range(5):
            np.ones(8 * MEGABYTE, np.uint8)

    assert meters.host_peak_bytes(job) == pytest.approx(8 * MEGABYTE, rel=0.02)
    assert held_before.any()


def test_the_peak_includes_other_threads():
    def job():
        thread = threading.Thread(target=np.ones, args=(16 * MEGABYTE, np.uint8))
        thread.start()
        thread.join()

    assert meters.host_peak_bytes(job) == pytest.approx(16 * MEGABYTE, rel=0.02)


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_the_peak_sees_a_frameworks_buffers(backend):
    ops = framework(backend)
    call = ops.value(lambda arrays: 2 * arrays["x"], {"x": np.ones(MEGABYTE)})
    call()
    assert ops.peak_bytes(call) == pytest.approx(8 * MEGABYTE, rel=0.02)
