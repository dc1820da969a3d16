"""cuDNN and cuBLAS through PyTorch: algorithms autotuned, every layout tried, launches replayed from a CUDA graph."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from contest import Entrant

from kreg.core.case import Arrays
from kreg.runtime.session import Session
from kreg.runtime.timing import Stopwatch

_CALLS_IN_GRAPH = 10


def entrants(session: Session, scope: dict[str, Any], inputs: Arrays) -> Iterator[Entrant]:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = scope["precision"] == "tf32"
    dtype = getattr(torch, scope["dtype"])
    tensors = [torch.tensor(array.astype(np.float32)).to("cuda", dtype) for array in inputs.values()]
    if scope["problem"].op == "Attention":
        attend = torch.nn.functional.scaled_dot_product_attention
        yield _replayed("its default backend", lambda: attend(*tensors, is_causal=scope["causal"]))
        return
    first, second = tensors
    if scope["problem"].op == "MatMul":
        for setting, b in (("row-major b", second), ("column-major b", second.T.contiguous().T)):
            yield _replayed(setting, lambda b=b: first @ b)
        return
    window = {"stride": scope["stride"], "padding": scope["pads"][::2], "dilation": scope["dilation"]}
    for setting, layout in (("NHWC", torch.channels_last), ("NCHW", torch.contiguous_format)):
        x = first.permute(0, 3, 1, 2).contiguous(memory_format=layout)
        w = second.permute(3, 2, 0, 1).contiguous(memory_format=layout)
        yield _replayed(
            setting, lambda x=x, w=w: torch.conv2d(x, w, groups=scope["groups"], **window).permute(0, 2, 3, 1)
        )


def _replayed(setting: str, call: Callable[[], torch.Tensor]) -> Entrant:
    output = call().float().contiguous().cpu().numpy()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(_CALLS_IN_GRAPH):
            call()
    # The graph reads tensors that only `call` keeps alive.
    watch = Stopwatch(
        lambda keep=call: graph.replay(), torch.cuda.synchronize, lambda s: torch.cuda._sleep(int(s * 2e9))
    )
    return Entrant("torch", setting, output, watch, _CALLS_IN_GRAPH)
