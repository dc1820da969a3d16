import msgspec
import pytest

from kreg.authoring.check import check_registry
from kreg.authoring.definitions import disagreements
from kreg.frameworks.oracle import Argument, Attribute, Definition
from kreg.frameworks.process import has_tensorflow

LEAKY = Definition(
    [Argument("features", None, "T", False)],
    [Argument("activations", None, "T", False)],
    [Attribute("alpha", "float", False, 0.2, [])],
    {},
)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"attrs": [*LEAKY.attrs, Attribute("beta", "int", False, 1, [])]}, 'also has the attribute "beta"'),
        ({"attrs": [Attribute("alpha", "float", False, 0.3, [])]}, "and in TensorFlow to 0.3"),
        ({"attrs": []}, 'no attribute "alpha"'),
        ({"inputs": [Argument("feature", None, "T", False)]}, 'did you mean "feature"'),
        ({"inputs": [Argument("features", None, "T", True)]}, "is a list"),
        ({"inputs": [*LEAKY.inputs, Argument("mask", "bool", "", False)]}, 'also has the input "mask"'),
    ],
)
def test_a_definition_that_has_moved_on_is_caught(registry, change, message):
    op = registry.op("LeakyRelu")
    assert list(disagreements(op, LEAKY)) == []
    assert message in "\n".join(disagreements(op, msgspec.structs.replace(LEAKY, **change)))


def test_the_built_in_registry_has_no_fault(registry):
    found = check_registry(registry)
    assert found.faults == []
    assert found.held_to_tensorflow > 100 or not has_tensorflow()


FAULTY = """
[op.Softsign]
inputs = { x = "feature" }
expr = "x"
[op.Softsing]
expr = "x"
[op.L2Loss]
[kernel.Relu.name]
source = "k.mako"
tune = { WG = [1] }
[kernel.Relu.rule]
source = "k.mako"
when = ["x.sise > 1"]
[fusion.broken]
nonsense = 1
"""


@pytest.mark.skipif(not has_tensorflow(), reason="TensorFlow supplies the definitions")
def test_every_fault_is_listed(own, kreg_cli):
    registry = own(FAULTY, {"k.mako": "${WGS}"})
    expected = ['"features"', '"Softsign"', "has no kernel", "k.mako:1", '"size"', "fusion.broken"]
    faults = "\n".join(check_registry(registry).faults)
    assert [text for text in expected if text not in faults] == []
    assert kreg_cli("check", "--json", status=2).json["ok"] is False
