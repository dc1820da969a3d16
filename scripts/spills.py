"""Compiles the untuned choice for each row of some shape tables with Intel's and AMD's compilers, and lists spills.

    python scripts/spills.py [TABLE...] [--precision fp32 half] [--batch 1 32]

It needs ocloc, clang 15 or later and AMD's device libraries, and no GPU. It exits with 1 if a kernel spills.
"""

import argparse
import itertools
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from kreg.cases.tables import mismatch, read_table, table_cases
from kreg.core.dtypes import PRECISIONS
from kreg.registry import load_registry
from kreg.runtime.offline import offline_resources
from kreg.runtime.profiles import profiles
from kreg.tune.selection import Selector

# The Arc's own profile lacks a work-group size, so it gets the choices of the other Intel GPU.
PROFILES = {"tgllp": "intel_xe_lp", "dg2": "intel_xe_lp", "gfx1030": "amd_rdna3"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", default=["resnet50_conv", "mobilenet_v1_conv", "gemm"])
    parser.add_argument("--precision", nargs="+", choices=PRECISIONS, default=["fp32"])
    parser.add_argument("--batch", nargs="+", type=int, default=[1])
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()

    registry, spilling = load_registry(), 0
    for name, precision, arch in itertools.product(args.tables, args.precision, PROFILES):
        table, selector = read_table(name), Selector(registry, profiles()[PROFILES[arch]])
        op = next(op for op in map(registry.op, ("MatMul", "Conv2D")) if not mismatch(op, table))
        cases = table_cases(registry, op, table, args.batch if op.name == "Conv2D" else [1], precision)
        choices = [selector.choose(case.problem) for case in cases]
        with ThreadPoolExecutor(args.jobs) as pool:
            used = list(pool.map(offline_resources, [choice.plan for choice in choices], itertools.repeat(arch)))
        spills = [max(launch.spilled_bytes or 0 for launch in launches) for launches in used]
        for case, choice, spilled in zip(cases, choices, spills, strict=True):
            if spilled:
                print(f"  {choice.kernel} {dict(choice.config)} spills {spilled} bytes on {case.name}")
        spilling += (count := sum(map(bool, spills)))
        print(f"{name}, {precision}, {arch}: {count} of {len(cases)} choices spill", flush=True)
    return int(spilling > 0)


if __name__ == "__main__":
    sys.exit(main())
