"""Hands groups of cases to workers, here or on a cluster."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue

from silva_bench.records import Case, Outcome
from silva_bench.running.provenance import cores
from silva_bench.running.worker import Worker, isolation

DEFAULT_TIMEOUT = 300.0


def run_cases(
    cases: Iterable[Case],
    *,
    jobs: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    scheduler: str | None = None,
) -> Generator[Outcome, None, None]:
    """Run each case in a worker process, and yield the outcomes as they come.

    Untimed cases run on `jobs` workers, by default one per core. Timed ones follow, one at a time.
    With `scheduler`, the address of a Dask scheduler, its cluster runs them instead.
    """
    cases = list(cases)
    untimed = _groups(case for case in cases if not case.timed)
    timed = _groups(case for case in cases if case.timed)
    # JAX compiles for seconds. Starting with its largest groups leaves short ones to even out the end.
    untimed.sort(key=lambda group: (isolation(group[0]), group[0].backend != "jax", -len(group)))
    if scheduler:
        from silva_bench.running.cluster import run_on_cluster

        yield from run_on_cluster(scheduler, [untimed, timed], timeout)
    else:
        yield from _run_here(untimed, jobs or cores(), timeout)
        yield from _run_here(timed, 1, timeout)


def _groups(cases: Iterable[Case]) -> list[list[Case]]:
    groups: dict[str | int, list[Case]] = {}
    for index, case in enumerate(cases):
        groups.setdefault(case.group or index, []).append(case)
    return list(groups.values())


def _run_here(groups: list[list[Case]], jobs: int, timeout: float) -> Generator[Outcome, None, None]:
    waiting = deque(groups)
    workers = [Worker(timeout) for _ in range(min(jobs, len(groups)))]
    events: SimpleQueue[Outcome | Future[None]] = SimpleQueue()

    def keep_busy(worker: Worker) -> None:
        try:
            for case in _take(waiting):
                if worker.cancelled.is_set():
                    return
                events.put(worker.run(case))
        finally:
            worker.close()

    with ThreadPoolExecutor(jobs) as threads:
        try:
            for worker in workers:
                threads.submit(keep_busy, worker).add_done_callback(events.put)
            for _ in workers:
                while isinstance(event := events.get(), Outcome):
                    yield event
                event.result()
        finally:
            for worker in workers:
                worker.cancelled.set()


def _take(waiting: deque[list[Case]]) -> Generator[Case, None, None]:
    """Cases from a queue that other threads take from too, a whole group at a time."""
    while True:
        try:
            group = waiting.popleft()
        except IndexError:
            return
        yield from group
