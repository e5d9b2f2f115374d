"""The meters, on jobs of known duration and size."""

import threading

import numpy as np
import pytest

from silva_bench.frameworks import arrays_for, meters

MEGABYTE = 1_000_000


class Clock:
    """Stands in for the real clock, so that a job's duration is known exactly."""

    def __init__(self):
        self.now, self.order = 0.0, []

    def job(self, *durations, preparing=0):
        def call():
            self.now += durations[self.order.count(prepare) % len(durations)]
            self.order.append(prepare)

        def prepare():
            self.now += preparing
            return call

        return prepare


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


def test_preparing_a_call_is_not_timed(clock):
    assert meters.time_steady(clock.job(1, preparing=50), seconds=0).samples == (1, 1, 1)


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
    arrays = arrays_for(backend)
    with arrays.scope(0):
        call = arrays.value(lambda x: 2 * x, arrays.native(np.ones(MEGABYTE)))
        call()
        assert arrays.peak_bytes(call) == pytest.approx(8 * MEGABYTE, rel=0.02)


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_there_is_no_figure_where_the_meter_cannot_see_the_buffers(backend, monkeypatch):
    monkeypatch.setattr("silva_bench.frameworks.host_peak_bytes", lambda call: 2000)
    assert arrays_for.__wrapped__(backend).peak_bytes(lambda: None) is None


def test_host_memory_never_stands_in_for_that_of_a_gpu():
    assert arrays_for("jax", "float32", "cuda").peak_bytes(lambda: np.ones(MEGABYTE)) is None
