"""A graph laid out as a list of instructions with jumps, so that a run can stop anywhere and go on from there."""

from collections.abc import Callable, Collection, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError, Unsupported
from kreg.graph.graph import Branch, Copy, Graph, Loop, ModelNode, Operation

Values = MutableMapping[str, Any]


@dataclass(frozen=True)
class Jump:
    """Goes to the target that `selector` numbers, or else to the last."""

    targets: list[int]
    selector: str = ""


class Code:
    """A place in it is the index of the next instruction. `kept` are names that are needed after the end."""

    def __init__(self, graph: Graph[ModelNode], kept: Collection[str] = ()) -> None:
        self.instructions: list[Operation | Copy | Jump] = []
        self.loops: list[tuple[range, tuple[str, ...]]] = []  # each loop's places, and the names that it changes
        self._lay_out(graph)
        self.end = len(self.instructions)
        changing = {*graph.inputs.values(), *kept}
        self.needed = self._needed({*graph.outputs.values(), *kept}, graph.constants.keys() - changing)

    def _lay_out(self, graph: Graph[ModelNode]) -> None:
        code = self.instructions
        for node in graph.layers:
            if isinstance(node, Branch):
                choice, leave = Jump([], node.selector), Jump([])
                code.append(choice)
                for arm in node.arms:
                    choice.targets.append(len(code))
                    self._lay_out(arm)
                    code += [Copy(tuple(arm.outputs.values()), node.outputs), leave]
                leave.targets.append(len(code))
            elif isinstance(node, Loop):
                code.append(Copy(node.initial, node.carried))
                start = len(code)
                self._lay_out(node.test)
                code.append(choice := Jump([len(code) + 1], *node.test.outputs.values()))
                self._lay_out(node.body)
                code += [Copy(updates := tuple(node.body.outputs.values()), node.carried), Jump([start])]
                choice.targets.insert(0, len(code))
                changed = tuple(name for name, update in zip(node.carried, updates, strict=True) if name != update)
                self.loops.append((range(start, len(code)), changed))
            else:
                code.append(node)

    def _needed(self, at_end: set[str], constants: set[str]) -> list[frozenset[str]]:
        """For each place, the names whose values can still reach an output."""
        needed = [frozenset[str]()] * self.end + [frozenset(at_end - constants)]
        changed = True
        while changed:
            changed = False
            for place in reversed(range(self.end)):
                instruction, after = self.instructions[place], needed[place + 1]
                if isinstance(instruction, Jump):
                    after, reads = (
                        frozenset().union(*(needed[to] for to in instruction.targets)),
                        {instruction.selector},
                    )
                elif isinstance(instruction, Copy):
                    reads = {
                        old for old, new in zip(instruction.inputs, instruction.outputs, strict=True) if new in after
                    }
                else:
                    reads = set() if after.isdisjoint(instruction.outputs) else set(instruction.inputs)
                written = () if isinstance(instruction, Jump) else instruction.outputs
                before = after.difference(written) | (reads - constants - {""})
                changed |= bool(self.loops) and before != needed[place]
                needed[place] = before
        return needed

    def operations(self, start: int = 0) -> list[Operation]:
        """Those from a place on that an output can depend on."""
        places = zip(self.instructions[start:], self.needed[start + 1 :], strict=True)
        return [step for step, after in places if isinstance(step, Operation) and not after.isdisjoint(step.outputs)]

    def looping(self, place: int) -> set[str]:
        """The names that change with each turn of the loops around a place."""
        return {name for places, changed in self.loops if place in places for name in changed}

    def step(
        self,
        place: int,
        values: Values,
        apply: Callable[[Operation, list[Any]], Sequence[Any]],
        array_of: Callable[[Any], Array],
    ) -> int:
        """Carries out one instruction, and returns the next place. If it raises, `values` are as they were."""
        instruction, after = self.instructions[place], self.needed[place + 1]
        if isinstance(instruction, Jump):
            selector = values[instruction.selector] if instruction.selector else None
            number = 0 if selector is None else choice_of(array_of(selector))
            return instruction.targets[number if 0 <= number < len(instruction.targets) else -1]
        if isinstance(instruction, Copy):
            pairs = zip(instruction.inputs, instruction.outputs, strict=True)
            values.update({new: values[old] for old, new in pairs if new in after})
        elif not after.isdisjoint(instruction.outputs):
            results = apply(instruction, [values[name] if name else None for name in instruction.inputs])
            if absent := [name for name in instruction.outputs[len(results) :] if name in after]:
                raise Unsupported(f"its output {absent[0]} is not supported")
            values.update({name: result for name, result in zip(instruction.outputs, results, strict=False) if name})
        return place + 1


def choice_of(condition: Array) -> int:
    if condition.size != 1:
        raise KregError(f"a condition must be one value, and here it has the shape {condition.shape}")
    number = condition.item()
    return int(number if np.issubdtype(condition.dtype, np.integer) else bool(number))
