"""A pack's cases at another batch size, for when the model itself is not at hand to run again."""

from dataclasses import replace

import numpy as np

from kreg.core.case import Arrays, Case
from kreg.core.errors import KregError
from kreg.core.problem import Tensor
from kreg.registry import Registry


def rebatched(registry: Registry, case: Case, old: int, new: int) -> Case:
    """Repeats the examples. Gives the case back as it is where the op cannot follow, as with a fixed shape."""
    problem = case.problem

    def resized(tensor: Tensor) -> Tensor:
        if tensor.const or not tensor.shape or tensor.shape[0] % old:
            return tensor
        return replace(tensor, shape=(tensor.shape[0] // old * new, *tensor.shape[1:]))

    op = registry.op_of(problem)
    specs = {name: resized(tensor) for name, tensor in problem.inputs.items()}
    outputs = {name: resized(tensor) for name, tensor in problem.outputs.items()}
    grouped = {name: value for name, value in op.group(specs).items() if name in op.inputs and value is not None}
    quant = next(iter(outputs.values())).quant
    try:
        changed = registry.problem(
            op.name, grouped, problem.attrs, outputs=outputs, output_quant=quant, tf32=problem.tf32
        )
    except KregError:
        return case
    if changed == problem:
        return case

    def inputs() -> Arrays:
        arrays = case.inputs()
        for name, spec in specs.items():
            if spec.shape != arrays[name].shape:
                # Each copy is shifted, so that a kernel which mixes up examples cannot pass.
                copies = [np.roll(arrays[name], copy, axis=-1) for copy in range(-(-new // old))]
                arrays[name] = np.concatenate(copies)[: spec.shape[0]]
        return arrays

    return replace(case, problem=changed, origin="derived", inputs=inputs, captured_outputs=None)
