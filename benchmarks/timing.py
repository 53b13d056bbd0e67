"""What the benchmarks share."""

import time
from collections.abc import Callable, Iterable, Sequence


def best_times(contenders: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """Each contender's fastest call, in seconds. They take turns, so that a busy machine slows them alike."""
    best = [float("inf")] * len(contenders)
    for _ in range(rounds):
        for index, contender in enumerate(contenders):
            start = time.perf_counter()
            contender()
            best[index] = min(best[index], time.perf_counter() - start)
    return best


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table."""
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
