from pathlib import Path
from types import SimpleNamespace

import pytest

from kreg.capture import tensorflow as tf
from kreg.frameworks.process import has_tensorflow, tensorflow_process
from kreg.registry.hooks import Hook


@pytest.fixture(scope="session")
def tensorflow_child():
    if not has_tensorflow():
        pytest.skip("TensorFlow is not installed")
    child = tensorflow_process("the tests", KERAS_BACKEND="tensorflow")
    yield child
    child.close()


@pytest.fixture
def warm_tensorflow(tensorflow_child, monkeypatch):
    """Captures share one process, since starting TensorFlow costs far more than any of them."""
    kept = SimpleNamespace(call=tensorflow_child.call, close=lambda: None)
    monkeypatch.setattr(tf, "tensorflow_process", lambda purpose, **environment: kept)


@pytest.fixture
def build(tensorflow_child, warm_tensorflow, tmp_path):
    """Runs a function of a file beside this one in TensorFlow's process, where it saves a model under `tmp_path`."""

    def run(function, file="small_models.py", /, **options):
        builder = Hook(Path(__file__).with_name(file), function, function)
        return tensorflow_child.call(builder, {"folder": tmp_path, **options})

    return run


@pytest.fixture
def assert_runnable():
    """Holds a pack to what docs/models.md promises of its graph."""
    plumbing = {"Identity", "Switch", "Merge", "Const", "Shape", "ReadVariableOp", "StatefulPartitionedCall", "While"}

    def check(pack):
        graph = pack.graph
        known = {*graph.inputs.values(), *(name for name, tensor in graph.tensors.items() if tensor.const)}
        read = set(graph.outputs.values())
        for node in graph.nodes:
            names = [name for value in node.inputs.values() for name in ([value] if isinstance(value, str) else value)]
            assert node.op not in plumbing
            assert known.issuperset(names), node
            assert not all(name in graph.tensors and graph.tensors[name].const for name in names), node
            known.update(node.outputs)
            read.update(names)
        assert known.issuperset(graph.outputs.values())
        assert all(read.intersection(node.outputs) for node in graph.nodes)
        assert len({node.name for node in graph.nodes}) == len(graph.nodes)

    return check
