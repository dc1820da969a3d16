"""TensorList and TensorArray ops, which recurrent layers loop over, as Python lists of values."""

from typing import Any

import numpy as np
import tensorflow as tf

from kreg.core.errors import KregError
from kreg.frameworks.roles import roles
from kreg.frameworks.tf.trace import Trace, Value, attr

Items = list[Value | None]


def handles(op: str) -> bool:
    return op.startswith(("TensorList", "TensorArray")) or op == "EmptyTensorList"


def apply(trace: Trace, node: Any, inputs: list[Any]) -> list[Any]:
    """A TensorArray's contents travel in its flow, the last input, which makes it as pure as a TensorList."""
    match node.op, inputs:
        case "TensorArrayV3", [size]:
            return [size, [None] * int(size.array)]
        case "TensorListReserve", [_, size]:
            return [[None] * int(size.array)]
        case "EmptyTensorList", _:
            return [[]]
        case "TensorListFromTensor", [tensor, _]:
            return [_unstack(trace, node, tensor)]
        case "TensorArrayScatterV3", [_, indices, tensor, items]:
            return [_put(items, dict(zip(indices.array.tolist(), _unstack(trace, node, tensor), strict=True)))]
        case ("TensorListSetItem", [items, index, item]) | ("TensorArrayWriteV3", [_, index, item, items]):
            return [_put(items, {int(index.array): item})]
        case "TensorListPushBack", [items, item]:
            return [[*items, item]]
        case ("TensorListGetItem", [items, index, _]) | ("TensorArrayReadV3", [_, index, items]):
            return [_filled(trace, node, items)[int(index.array)]]
        case ("TensorListLength", [items]) | ("TensorArraySizeV3", [_, items]):
            return [trace.leaf(np.int32(len(items)), node.name)]
        case "TensorListStack", [items, _]:
            return _stack(trace, node, _filled(trace, node, items))
        case ("TensorListGather", [items, indices, _]) | ("TensorArrayGatherV3", [_, indices, items]):
            filled = _filled(trace, node, items)
            return _stack(trace, node, [filled[index] for index in indices.array])
    raise KregError(f"{node.name}: kreg cannot capture {node.op}; stop before it with --output")


def _put(items: Items, changes: dict[int, Value]) -> Items:
    changed = items + [None] * (max(changes) + 1 - len(items))
    for index, item in changes.items():
        changed[index] = item
    return changed


def _filled(trace: Trace, node: Any, items: Items) -> list[Value]:
    """Items that were never set read as zeros."""
    example = next((item for item in items if item), None)
    if example is None:
        raise KregError(f"{node.name}: reads a list of tensors that is empty")
    return [item or trace.leaf(tf.zeros_like(example.tensor), f"{node.name}/zeros") for item in items]


def _unstack(trace: Trace, node: Any, value: Value) -> list[Value]:
    attrs = {"T": attr(type=value.tensor.dtype.as_datatype_enum), "num": attr(i=value.shape[0])}
    return trace.apply(node.name, roles()["stand_in"]["unstack"], [value], attrs)


def _stack(trace: Trace, node: Any, items: list[Value]) -> list[Value]:
    attrs = {"T": attr(type=items[0].tensor.dtype.as_datatype_enum), "N": attr(i=len(items))}
    return trace.apply(node.name, roles()["stand_in"]["stack"], items, attrs)
