"""PyTorch with cuDNN: batch norm folded, channels-last, algorithms autotuned, replayed from a CUDA graph.

"torch" runs convolution, addition and Relu as PyTorch models do. "torch-fused" calls cuDNN's fused forms.
Without CUDA the first runs on the CPU, with no graph.
"""

from collections.abc import Iterator
from functools import cache

import torch
from contest import Entrant
from resnet.model import Conv, ResNet50

from kreg.core.case import Array
from kreg.core.device import Device
from kreg.core.dtypes import PRECISIONS
from kreg.runtime.timing import Stopwatch


class _Ops:
    def __init__(self, where: str, dtype: torch.dtype, fused: bool) -> None:
        self.where, self.dtype, self.fused = where, dtype, fused
        self.parameters = cache(self._parameters)
        self.dense: tuple[torch.Tensor, ...] = ()

    def tensor(self, array: Array, *order: int) -> torch.Tensor:
        tensor = torch.tensor(array).to(self.where, self.dtype)
        return tensor.permute(order).contiguous(memory_format=torch.channels_last) if order else tensor

    def _parameters(self, conv: Conv) -> tuple[torch.Tensor, torch.Tensor]:
        weights, bias = conv.folded()
        return self.tensor(weights, 3, 2, 0, 1), self.tensor(bias)

    def conv(self, x: torch.Tensor, conv: Conv, relu: bool, residual: torch.Tensor | None = None) -> torch.Tensor:
        (weights, bias), window = self.parameters(conv), ([conv.stride] * 2, [conv.pad] * 2, [1, 1], 1)
        if self.fused and residual is not None:
            return torch.cudnn_convolution_add_relu(x, weights, residual, 1, bias, *window)
        if self.fused and relu:
            return torch.cudnn_convolution_relu(x, weights, bias, *window)
        y = torch.conv2d(x, weights, bias, *window)
        y = y if residual is None else y.add_(residual)
        return y.relu_() if relu else y

    def pool(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.max_pool2d(x, 3, 2, 1)

    def classify(self, x: torch.Tensor, weights: Array, bias: Array) -> torch.Tensor:
        self.dense = self.dense or (self.tensor(weights.T.copy()), self.tensor(bias))
        return torch.nn.functional.linear(x.mean((2, 3)), *self.dense)


def entrants(model: ResNet50, images: Array, device: Device, precision: str) -> Iterator[Entrant]:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    dtype = getattr(torch, PRECISIONS[precision])
    if device.kind != "gpu":
        ops = _Ops("cpu", dtype, fused=False)
        x = ops.tensor(images, 0, 3, 1, 2)
        yield Entrant("torch", "CPU", model(ops, x).float().numpy(), Stopwatch(lambda: model(ops, x), lambda: None))
        return
    yield _replayed("torch", model, _Ops("cuda", dtype, fused=False), images)
    try:
        yield _replayed("torch-fused", model, _Ops("cuda", dtype, fused=True), images)
    except RuntimeError as error:
        print(f"torch-fused cannot run here: {error}")


def _replayed(name: str, model: ResNet50, ops: _Ops, images: Array) -> Entrant:
    x = ops.tensor(images, 0, 3, 1, 2)
    for _ in range(2):
        model(ops, x)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = model(ops, x)
    graph.replay()
    # The graph reads tensors that only `ops` and `x` keep alive.
    watch = Stopwatch(lambda keep=(ops, x, logits): graph.replay(), torch.cuda.synchronize)
    return Entrant(name, "graph replay", logits.float().cpu().numpy(), watch)
