from functools import partial

import numpy as np
import pytest

from kreg.cases.captured import bind_node
from kreg.cases.references import reference
from kreg.core.problem import Quant
from kreg.frameworks.request import Request
from kreg.store.pack import Pack, PackWriter


class Sketch:
    """A .tflite model of unconnected operators, each with inputs of its own."""

    def __init__(self, dtype, seed, folder, registry):
        from kreg.frameworks.tflite.model import LiteModel

        self.model, self.dtype, self.rng = LiteModel(), dtype, np.random.default_rng(seed)
        self.path, self.registry = folder / "sketch.tflite", registry
        self.model.graph.inputs, self.model.graph.outputs = [], []

    def quant(self, scale, offset=None, dtype=None):
        """Around `scale`, with any zero point; or exactly there, `offset` from the middle of the type's range."""
        dtype = dtype or self.dtype
        if "int8" not in dtype:
            return None
        if offset is None:
            scale, offset = scale * self.rng.choice([1, self.rng.uniform(0.6, 1.6)]), int(self.rng.integers(-60, 60))
        return Quant((float(np.float32(scale)),), (offset + 128 * (dtype == "uint8"),))

    def tensor(self, shape, quant=None, dtype=None):
        return self.model.add_tensor(f"t{len(self.model.graph.tensors)}", shape, dtype or self.dtype, quant)

    def input(self, shape, quant=None, dtype=None):
        self.model.graph.inputs.append(self.tensor(shape, quant or self.quant(2**-5, dtype=dtype), dtype))
        return self.model.graph.inputs[-1]

    def constant(self, values, dtype="int32", quant=None):
        return self.model.add_constant("constant", np.asarray(values, dtype), quant)

    def weights(self, shape, axis, x):
        """Weights and a bias for the input `x`; for int8, with a scale for each channel or for all."""
        if self.dtype == "float32":
            return [self.constant(self.rng.normal(0, 0.3, size), "float32") for size in (shape, shape[axis])]
        count = shape[axis] if self.dtype == "int8" and self.rng.random() < 0.6 else 1
        scales = (self.rng.uniform(0.004, 0.012, count) / np.sqrt(np.prod(shape) / shape[axis])).astype(np.float32)
        zero = int(self.rng.integers(110, 146)) if self.dtype == "uint8" else 0
        values = self.rng.integers(-127, 128, shape) + 128 * (self.dtype == "uint8")
        weights = self.constant(values, self.dtype, Quant(tuple(scales.tolist()), (zero,) * count, axis))
        bias_quant = Quant(tuple((scales * self.model.quant(x).scale[0]).tolist()), (0,) * count, 0)
        return [weights, self.constant(self.rng.integers(-3000, 3000, shape[axis]), quant=bias_quant)]

    def op(self, kind, inputs, table="", quant=None, dtype=None, outputs=1, **options):
        """LiteRT works out the outputs' shapes."""
        made = [self.tensor((1,), quant or self.quant(2**-5, dtype=dtype), dtype) for _ in range(outputs)]
        self.model.add_operator(kind, inputs, made, table, **options)
        self.model.graph.outputs += made
        return made[0]

    def save(self):
        self.path.write_bytes(self.model.to_bytes())
        return self.path

    def capture(self, **request):
        from kreg.capture import tflite

        with PackWriter(self.path.with_suffix(".pack")) as writer:
            tflite.capture(Request(self.save(), **request), self.registry, writer)
        return Pack(self.path.with_suffix(".pack"))


@pytest.fixture
def sketch(tmp_path, registry):
    pytest.importorskip("ai_edge_litert")
    return lambda dtype, seed=0: Sketch(dtype, seed, tmp_path, registry)


def _disagreements(registry, pack):
    found = []
    for node in pack.graph.nodes:
        bound = bind_node(registry, pack, node)
        results = reference(registry, bound.problem, {k: pack.array(v) for k, v in bound.inputs.items()})
        for name, source in bound.outputs.items():
            theirs = pack.array(source)
            slack = 2e-5 * np.abs(theirs).max() if theirs.dtype.kind == "f" and not bound.problem.quantized else 0
            if wrong := np.sum(~(np.abs(results[name].astype(float) - theirs) <= slack)):
                found.append(f"{node.op} {bound.problem.label}: {wrong} of {theirs.size}")
    return found


@pytest.fixture
def disagreements(registry):
    """Lists the nodes of a pack whose references differ from the captured values."""
    return partial(_disagreements, registry)
