"""Writes a device's stored winners as shipped defaults.

    python scripts/ship_defaults.py NAME [--device TEXT] [--any-of-its-kind]

Tune first, in a KREG_HOME that holds nothing else. The file is templates/defaults/NAME.jsonl.
"""

import argparse
from dataclasses import replace

from kreg.registry import load_registry
from kreg.runtime.devices import pick_device
from kreg.store.results import Results
from kreg.tune.defaults import FOLDER, render_defaults
from kreg.tune.selection import Selector


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name")
    parser.add_argument("--device")
    parser.add_argument("--any-of-its-kind", action="store_true", help="rank them below any device's own defaults")
    args = parser.parse_args()
    device, results = pick_device(args.device), Results()
    selector = Selector(load_registry(), device, results)
    winners = [winner for winner in results.winners(device) if winner.best and selector.is_current(winner)]
    path = FOLDER / f"{args.name}.jsonl"
    path.write_bytes(render_defaults(replace(device, name="", arch="") if args.any_of_its_kind else device, winners))
    print(f"{len(winners)} winners in {path}")


if __name__ == "__main__":
    main()
