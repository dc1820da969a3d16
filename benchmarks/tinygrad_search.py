"""Runs tinygrad's beam search on the shapes of some tables, several at once, so that dense.py finds them cached.

    python benchmarks/tinygrad_search.py gemm resnet50_conv:32

tinygrad compiles its OpenCL candidates one at a time, which takes minutes a shape. Here the compiling overlaps, but
only one process times a candidate at any moment, so that none disturbs another's search.
"""

import argparse
import multiprocessing
import time
from typing import Any

from dense import dense_cases

from kreg.registry import load_registry
from kreg.runtime.devices import pick_device
from kreg.runtime.session import Session


def take_turns(lock: Any) -> None:
    from peers.tinygrad_peer import CLProgram

    launch = CLProgram.__call__

    def alone(*args: Any, **keywords: Any) -> Any:
        with lock:
            return launch(*args, **keywords)

    CLProgram.__call__ = alone


def search(work: tuple[str, int, int, str | None]) -> str:
    from peers.tinygrad_peer import entrants

    table, batch, row, device = work
    registry, start = load_registry(), time.monotonic()
    case = dense_cases(registry, table, batch)[row]
    (entrant,) = entrants(Session.open(pick_device(device)), registry.scope(case.problem), case.inputs())
    return f"{case.name:43} searched in {time.monotonic() - start:4.0f} s with {entrant.setting}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="+", metavar="TABLE[:BATCH]")
    parser.add_argument("--device")
    args = parser.parse_args()
    registry, work = load_registry(), []
    for table, _, size in (text.partition(":") for text in args.tables):
        batch = int(size or 1)
        cases = enumerate(dense_cases(registry, table, batch))
        work += [(registry.scope(case.problem)["gemm"].taps, (table, batch, row, args.device)) for row, case in cases]
    context = multiprocessing.get_context("spawn")
    with context.Pool(None, take_turns, (context.Lock(),)) as pool:
        # Windows take longest to search, so they start first.
        for line in pool.imap_unordered(search, [one for _, one in sorted(work, key=lambda pair: -pair[0])]):
            print(line, flush=True)


if __name__ == "__main__":
    main()
