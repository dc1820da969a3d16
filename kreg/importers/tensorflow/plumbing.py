"""TensorFlow's ops that only steer tensors: TF1's branches, and the lists that recurrent layers loop over.

Binding and capture share them. A list of tensors is a Python list, and None is a tensor on a branch not taken.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from kreg.core.case import Array
from kreg.core.errors import KregError, Unsupported
from kreg.graph.graph import Operation


class Tensors(Protocol):
    """The few things that plumbing does with tensors."""

    def array(self, x: Any) -> Array: ...
    def constant(self, array: Array) -> Any: ...
    def zeros_like(self, x: Any) -> Any: ...
    def stack(self, items: list[Any]) -> Any: ...
    def unstack(self, x: Any) -> list[Any]: ...


def handles(op: str) -> bool:
    return op.startswith(("TensorList", "TensorArray")) or op in (
        "EmptyTensorList",
        "Switch",
        "Merge",
        "Guard",
        "Truth",
    )


def steer(tensors: Tensors, operation: Operation, inputs: list[Any]) -> Sequence[Any] | None:
    """The operation's results; or None if it has work to do."""
    if operation.op == "Merge":
        taken = next((index for index, x in enumerate(inputs) if x is not None), None)
        return [None, None] if taken is None else [inputs[taken], tensors.constant(np.array(taken, np.int32))]
    if any(x is None for x in inputs):
        return [None] * len(operation.outputs)
    if operation.op.startswith("Placeholder"):
        raise KregError(f"the graph needs a value for {operation.name}; add --input {operation.name}=FILE|SHAPE|VALUE")
    if handles(operation.op):
        return _apply(tensors, operation, inputs)
    if any(isinstance(x, list) for x in inputs):
        raise Unsupported(f"kreg cannot follow a list of tensors through {operation.op}")
    return None


def _apply(tensors: Tensors, operation: Operation, inputs: list[Any]) -> Sequence[Any]:
    """A TensorArray's contents travel in its flow, the last input, which makes it as pure as a TensorList."""
    array = tensors.array
    match operation.op, inputs:
        case "Switch", [x, condition]:
            return [None, x] if array(condition) else [x, None]
        case "Guard", [x, _]:
            return [x]
        case "Truth", [x]:
            return [tensors.constant(np.array(bool(x.shape[0] if x.shape else array(x))))]
        case "TensorArrayV3", [size]:
            return [size, [None] * int(array(size))]
        case "TensorListReserve", [_, size]:
            return [[None] * int(array(size))]
        case "EmptyTensorList", _:
            return [[]]
        case "TensorListFromTensor", [tensor, _]:
            return [tensors.unstack(tensor) if tensor.shape[0] else []]
        case "TensorArrayScatterV3", [_, indices, tensor, items]:
            return [_put(items, dict(zip(array(indices).tolist(), tensors.unstack(tensor), strict=True)))]
        case ("TensorListSetItem", [items, index, item]) | ("TensorArrayWriteV3", [_, index, item, items]):
            return [_put(items, {int(array(index)): item})]
        case "TensorListPushBack", [items, item]:
            return [[*items, item]]
        case ("TensorListGetItem", [items, index, _]) | ("TensorArrayReadV3", [_, index, items]):
            return _items(tensors, items, [int(array(index))])
        case ("TensorListLength", [items]) | ("TensorArraySizeV3", [_, items]):
            return [tensors.constant(np.array(len(items), np.int32))]
        case "TensorListStack", [items, _]:
            return [tensors.stack(_items(tensors, items, range(len(items))))]
        case ("TensorListGather", [items, indices, _]) | ("TensorArrayGatherV3", [_, indices, items]):
            return [tensors.stack(_items(tensors, items, array(indices).tolist()))]
    raise Unsupported(f"kreg cannot follow {operation.op}; stop before it with --output")


def _put(items: list[Any], changes: dict[int, Any]) -> list[Any]:
    changed = items + [None] * (max(changes) + 1 - len(items))
    for index, item in changes.items():
        changed[index] = item
    return changed


def _items(tensors: Tensors, items: list[Any], indices: Sequence[int]) -> list[Any]:
    """Items that were never set read as zeros."""
    example = next((item for item in items if item is not None), None)
    if example is None:
        raise Unsupported("it reads a list of tensors that is empty")
    if outside := [index for index in indices if not 0 <= index < len(items)]:
        raise KregError(f"it reads item {outside[0]} of a list of {len(items)}")
    return [tensors.zeros_like(example) if items[index] is None else items[index] for index in indices]
