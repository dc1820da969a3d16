"""Any contraction through loopy, tiled over the output's last two indices.

A work-group is TILE x TILE work-items, each with ROWS outputs that share their loads. DEPTH steps of the
innermost sum are staged in local memory at a time; 0 reads straight from global memory, which suits CPUs.
"""

from typing import Any

import loopy as lp
import numpy as np

from kreg.core.problem import Problem
from kreg.registry.contraction import Contraction, parse_contraction


def build(contraction: str, problem: Problem, TILE: int, ROWS: int, DEPTH: int) -> Any:
    formula = parse_contraction(contraction)
    extents = formula.extents(problem.tensors)
    kernel = _untiled(formula, problem, extents)
    if len(formula.kept) < 2:
        for index in formula.kept:
            kernel = lp.split_iname(kernel, index, TILE * TILE, outer_tag="g.0", inner_tag="l.0")
        return kernel
    *batch, row, column = formula.kept
    # A launch has one axis left. The longest batch index gets it, and any others stay loops.
    batch.sort(key=extents.__getitem__)
    kernel = lp.tag_inames(kernel, dict.fromkeys(batch[-1:], "g.2"))
    if len(batch) > 2:
        kernel = lp.prioritize_loops(kernel, batch[:-1])
    rows = ROWS if extents[row] >= TILE * ROWS else 1
    kernel = lp.split_iname(kernel, column, TILE, outer_tag="g.0", inner_tag="l.0")
    kernel = lp.split_iname(kernel, row, TILE * rows, outer_tag="g.1")
    kernel = lp.split_iname(kernel, f"{row}_inner", TILE, outer_tag="ilp", inner_tag="l.1")
    # Smaller operands have no whole tile to share.
    if not DEPTH or not formula.summed or min(extents[row], extents[column]) < TILE:
        return kernel
    depth = formula.summed[-1]
    if extents[depth] < DEPTH:
        return kernel
    kernel = lp.split_iname(kernel, depth, DEPTH)
    outer = frozenset([*batch, *formula.summed[:-1], f"{row}_outer", f"{column}_outer", f"{depth}_outer"])
    sweeps = {row: [f"{row}_inner_outer", f"{row}_inner_inner"], column: [f"{column}_inner"]}
    for name, indices in formula.inputs.items():
        tiled = [index for index in indices if index in sweeps]
        if len(tiled) == 1 and indices.count(depth) == 1:
            sweep = [*sweeps[tiled[0]], f"{depth}_inner"]
            kernel = lp.add_prefetch(
                kernel,
                name,
                sweep,
                fetch_outer_inames=outer,
                temporary_address_space=lp.AddressSpace.LOCAL,
                default_tag="l.auto",
            )
    return kernel


def _untiled(formula: Contraction, problem: Problem, extents: dict[str, int]) -> Any:
    def element(name: str, indices: tuple[str, ...]) -> str:
        return f"{name}[{', '.join(indices) or 0}]"

    right = formula.right.replace("[()]", "[0]")
    tensors = [*formula.inputs, formula.output]
    bounds = " and ".join(f"0 <= {index} < {extent}" for index, extent in extents.items())
    kernel = lp.make_kernel(
        f"{{[{', '.join(extents)}]: {bounds}}}" if extents else "{:}",
        f"{element(formula.output, formula.kept)} = {right}",
        [lp.GlobalArg(name, np.float32, shape=problem.tensors[name].shape or (1,)) for name in tensors],
        name="contract",
        target=lp.OpenCLTarget(),
        lang_version=(2018, 2),
    )
    return lp.prioritize_loops(kernel, list(formula.summed)) if len(formula.summed) > 1 else kernel
