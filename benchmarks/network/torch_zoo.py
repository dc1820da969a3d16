"""The benchmarked networks, as torchvision and transformers define them, with seeded weights."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

Built = tuple[torch.nn.Module, tuple[torch.Tensor, ...]]


class _FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor, mask: torch.Tensor | None = None) -> Any:
        return self.model(input_ids=ids, attention_mask=mask)[0]


def _vision(name: str, batch: int) -> Built:
    import torchvision

    model = torchvision.models.get_model(name).eval()
    # Some layers start at zero or nearly so, which would hide every error before them.
    for key, parameter in model.named_parameters():
        if "layer_scale" in key or not parameter.any():
            parameter.normal_(std=0.05)
    # Untrained batch norms let activations decay to nothing, so they are given the statistics of some images.
    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1.0
        norm.weight.fill_(0.5)
        norm.bias.normal_(0.5, 0.1)
    if norms:
        model(torch.randn(4, 3, 224, 224))
    return model, (torch.randn(batch, 3, 224, 224),)


def _bert(batch: int, tokens: int, **sizes: int) -> Built:
    import transformers

    model = transformers.BertModel(transformers.BertConfig(**sizes), add_pooling_layer=False)
    lengths = tokens - 7 * torch.arange(1, batch + 1)
    mask = (torch.arange(tokens) < lengths[:, None]).long()
    return _FirstOutput(model), (torch.randint(1000, (batch, tokens)), mask)


def _llama(batch: int) -> Built:
    import transformers

    sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_attention_heads": 16, "num_key_value_heads": 4}
    model = transformers.LlamaModel(transformers.LlamaConfig(num_hidden_layers=2, use_cache=False, **sizes))
    return _FirstOutput(model), (torch.randint(1000, (max(batch // 4, 1), 1024)),)


NETWORKS: dict[str, Callable[[int], Built]] = {
    "resnet50": partial(_vision, "resnet50"),
    "mobilenet_v2": partial(_vision, "mobilenet_v2"),
    "mobilenet_v3": partial(_vision, "mobilenet_v3_large"),
    "efficientnet_b0": partial(_vision, "efficientnet_b0"),
    "convnext": partial(_vision, "convnext_tiny"),
    "vit": partial(_vision, "vit_b_16"),
    "bert": partial(_bert, tokens=384, num_hidden_layers=4),
    "minilm": partial(_bert, tokens=128, num_hidden_layers=6, hidden_size=384, intermediate_size=1536),
    "llama": _llama,
}


def build(name: str, batch: int) -> Built:
    torch.manual_seed(0)
    with torch.no_grad():
        model, inputs = NETWORKS.get(name, partial(_vision, name))(batch)
    return model.eval().requires_grad_(False), inputs


def export(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...], path: Path) -> None:
    torch.onnx.export(model, inputs, path, dynamo=True, external_data=False, verbose=False)
