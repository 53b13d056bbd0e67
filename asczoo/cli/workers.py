"""Score many files in several processes. Threads gain little on short files, since much of that work is in Python."""

import gc
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from asczoo.progress import progress_bar

if TYPE_CHECKING:
    from asczoo.runtime import Runner

Outcome = TypeVar("Outcome")

# Large jobs cost less to send. They get smaller towards the end, so that the processes finish together.
_LEAST_JOB_FILES, _MOST_JOB_FILES = 20, 100
_work: Callable[[list[Path]], Iterable[object]]  # what a worker process does with a job


def each_file(runner: "Runner", method: Callable[..., Iterator[Outcome]], paths: list[Path]) -> Iterator[Outcome]:
    """Yield what `method(paths, progress=True)` does. It is one of the runner's methods, such as `runner.each`."""
    processes = runner.threads
    # A fork is cheap, but it is safe only on Linux, and before torch has started its threads.
    if sys.platform != "linux" or "torch" in sys.modules or not 1 < processes <= len(paths) / _LEAST_JOB_FILES / 2:
        yield from method(paths, progress=True)
        return
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    jobs, first = [], 0
    while left := len(paths) - first:
        size = min(max(left // (2 * processes), _LEAST_JOB_FILES), _MOST_JOB_FILES, left)
        jobs.append(paths[first : (first := first + size)])
    gc.freeze()  # a garbage collection would copy every page that the processes share
    with ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _start, (runner, method)) as pool:
        results = pool.map(_do, jobs)
        with progress_bar("Scoring", len(paths)) as advance:
            for outcomes in results:
                advance(len(outcomes))
                yield from outcomes


def _start(runner: "Runner", method: Callable[[list[Path]], Iterable[object]]) -> None:
    global _work
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends a worker without a traceback
    runner.threads, _work = 1, method


def _do(paths: list[Path]) -> list:
    return list(_work(paths))
