"""Keys that users have stored must stay what they were."""

from dataclasses import field, make_dataclass, replace

import pytest

from kreg.core.device import Device
from kreg.core.digest import digest
from kreg.core.plan import Buffer, HostCall, Launch, Plan, Program, Scalar
from kreg.core.problem import Problem, Quant, Step, Tensor

PLAIN = Problem("Relu", {"x": Tensor((2, 3))}, {"y": Tensor((2, 3))}, {})
RICH = Problem(
    "Conv2D",
    {
        "x": Tensor((1, 4), "int8", quant=Quant((0.5,), (3,))),
        "w": Tensor((4,), "int8", True, Quant((1e-7, 2.0), (0, 0), 0)),
    },
    {"y": Tensor((), "float16")},
    {"strides": (1, 2), "padding": "SAME", "limit": float("inf")},
    (Step("Relu"), Step("AddV2", ("$1", "bias"), {"alpha": 0.2})),
    True,
)
PLAN = Plan(
    (Program("kernel void f() {}"), Program("", ("-DA",), (("a", "b"),))),
    (Buffer("x", "input", "float32", 6),),
    (Launch(0, "f", ("x", Scalar("local", 64)), (8,), None), Launch(1, "g", (), (8, 2), (4, 1), True)),
)
HOST_PLAN = Plan((), (), (), HostCall("def f(x): ...", "f.py", "f", {"x": (2,)}, {"k": 1}))
DEVICE = Device("Mali", "ARM", "1.0", "gpu", "arm", "", 4, 256, 32768, 1 << 30, 1 << 28, 4)


def test_keys_are_those_of_the_first_release():
    released = [
        "21219fec55d35895b1d09f2b79d4258c",
        "1377fb2b8d370cb3ede4518d7dc33140",
        "4dd63c5ba15a3941742437264425db62",
        "fe49f2a570899bbc046d56816801b096",
        "6317c71be5a9f2b9",
    ]
    assert [thing.key for thing in (PLAIN, RICH, PLAN, HOST_PLAN, DEVICE)] == released


def test_a_problem_keeps_its_key_through_json():
    finite = replace(RICH, attrs={"strides": (1, 2)})
    assert Problem.from_json(finite.to_json()).key == finite.key


@pytest.mark.parametrize("thing", [PLAIN, RICH.inputs["w"], PLAN, PLAN.launches[0], PLAN.buffers[0], DEVICE])
def test_a_new_field_counts_only_away_from_its_default(thing):
    added = [("colour", str, ""), ("notes", dict, field(default_factory=dict))]
    grown = make_dataclass(type(thing).__name__, added, bases=(type(thing),), frozen=True)
    same = grown(**{name: getattr(thing, name) for name in thing.__dataclass_fields__})
    assert digest({"nested": [same]}) == digest({"nested": [thing]})
    assert len({digest(same), digest(replace(same, colour="red")), digest(replace(same, notes={"a": 1}))}) == 3
