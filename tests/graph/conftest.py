import numpy as np
import pytest

from kreg.capture.models import DEFAULT_PACK
from kreg.graph.builder import Builder
from kreg.model_check.expectations import Expectations
from kreg.store.pack import Pack
from kreg.tune.selection import Selector


@pytest.fixture(scope="session")
def digits():
    return Pack(DEFAULT_PACK)


@pytest.fixture(scope="session")
def selector(registry, device):
    return Selector(registry, device)


@pytest.fixture
def g(registry):
    return Builder(registry)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def by_references(registry):
    """A net's outputs in float64, with no kernel involved."""

    def evaluate(net, inputs):
        meaning = Expectations(registry, net, {net.inputs[key]: array for key, array in inputs.items()}.get)
        return {key: meaning.value(name).reshape(net.tensors[name].shape) for key, name in net.outputs.items()}

    return evaluate
