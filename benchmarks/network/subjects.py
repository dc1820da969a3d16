"""A network as a file, with its inputs, its right output, and the other libraries that run it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from contest import Entrant

from kreg.core.case import Array
from kreg.core.dtypes import PRECISIONS
from kreg.runtime.timing import Stopwatch


@dataclass
class Subject:
    path: Path
    inputs: list[Array]
    expected: Array
    peers: Callable[[], Iterator[Entrant]]
    requantizes: bool = False  # its floats are rounded to 8 bits on the way, so a last bit can move a whole step


def subject(name: str, folder: Path, batch: int, precision: str, gpu: bool, threads: int) -> Subject:
    """`name` is a file, or a network: NAME is PyTorch's, and NAME.tflite and NAME.int8 are Keras's."""
    network, _, form = name.partition(".")
    if Path(name).is_file():
        return (_from_onnx if name.endswith(".onnx") else _from_tflite)(Path(name), threads)
    if form:
        from network import keras_zoo

        path = folder / f"{network}_{form}.tflite"
        if not path.exists():
            keras_zoo.export(network, form == "int8", path)
        return _from_tflite(path, threads)

    import torch
    from network import torch_zoo

    model, inputs = torch_zoo.build(name, batch)
    path = folder / f"{name}_{batch}_{precision}.onnx"
    if not path.exists():
        torch_zoo.export(model, inputs, path)
    arrays, where = [x.numpy() for x in inputs], "cuda" if gpu else "cpu"
    expected = model.to(where, torch.float64)(*(_placed(x, where, torch.float64) for x in inputs)).cpu().numpy()
    peers = partial(_compiled, name, batch, precision) if gpu else partial(_onnxruntime, path, arrays, threads)
    return Subject(path, arrays, expected, peers)


def _placed(x: Any, where: str, dtype: Any) -> Any:
    return x.to(where, dtype) if x.is_floating_point() else x.to(where)


def _compiled(name: str, batch: int, precision: str) -> Iterator[Entrant]:
    """torch.compile, channels-last, with cuDNN autotuned, replayed from a CUDA graph."""
    import torch
    from network import torch_zoo

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    torch.backends.mha.set_fastpath_enabled(False)  # so that the compiler sees the ops inside MultiheadAttention
    dtype, last = getattr(torch, PRECISIONS[precision]), torch.channels_last
    model, inputs = torch_zoo.build(name, batch)
    compiled = torch.compile(model.to("cuda", dtype).to(memory_format=last))
    placed = [_placed(x.contiguous(memory_format=last) if x.ndim == 4 else x, "cuda", dtype) for x in inputs]
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        for _ in range(2):
            compiled(*placed)
        with torch.cuda.graph(graph):
            output = compiled(*placed)
    graph.replay()
    # The graph reads tensors that only these keep alive.
    watch = Stopwatch(lambda keep=(compiled, placed, output): graph.replay(), torch.cuda.synchronize)
    yield Entrant("torch.compile", "graph replay", output.float().cpu().numpy(), watch)


def _onnxruntime(path: Path, inputs: list[Array], threads: int) -> Iterator[Entrant]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    run = partial(session.run, None, {spec.name: x for spec, x in zip(session.get_inputs(), inputs, strict=True)})
    yield Entrant("onnxruntime", f"{threads} threads", run()[0], Stopwatch(run, lambda: None))


def _from_onnx(path: Path, threads: int) -> Subject:
    """An open size is 1 on the first axis, and 128 on the others. Integers are zeros and ones."""
    import onnx

    graph, rng, inputs = onnx.load(path).graph, np.random.default_rng(1), []
    for port in (port.type.tensor_type for port in graph.input):
        shape = [size.dim_value or (128 if axis else 1) for axis, size in enumerate(port.shape.dim)]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(port.elem_type)
        inputs.append((rng.standard_normal(shape) if dtype.kind == "f" else rng.integers(0, 2, shape)).astype(dtype))

    def peers() -> Iterator[Entrant]:
        for count in sorted({1, threads}):
            yield from _onnxruntime(path, inputs, count)

    requantizes = any("Quantize" in node.op_type for node in graph.node)
    return Subject(path, inputs, next(peers()).output, peers, requantizes)


def _from_tflite(path: Path, threads: int) -> Subject:
    """LiteRT's reference kernels give the right output, and XNNPACK is the peer."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    reference = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    (port,), (result,) = reference.get_input_details(), reference.get_output_details()
    x = np.random.default_rng(1).standard_normal(port["shape"], np.float32)
    if port["dtype"] == np.int32:
        x = np.abs(x * 1000).astype(np.int32)  # tokens
    elif port["dtype"] != np.float32:
        (scale, zero), limits = port["quantization"], np.iinfo(port["dtype"])
        x = np.clip(np.rint(x / scale) + zero, limits.min, limits.max).astype(port["dtype"])

    def run(interpreter: Any) -> Array:
        interpreter.set_tensor(port["index"], x)
        interpreter.invoke()
        return interpreter.get_tensor(result["index"])

    def peers() -> Iterator[Entrant]:
        for count in sorted({1, threads}):
            fast = Interpreter(str(path), num_threads=count)
            fast.allocate_tensors()
            yield Entrant("xnnpack", f"{count} threads", run(fast), Stopwatch(partial(run, fast), lambda: None))

    reference.allocate_tensors()
    return Subject(path, [x], run(reference), peers)
