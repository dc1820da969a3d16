"""The winners that ship with kreg."""

import json
from types import SimpleNamespace

import pytest

from kreg.core.device import Device
from kreg.core.problem import Problem, Tensor
from kreg.tune.defaults import FOLDER, shipped_tiers
from kreg.tune.selection import Selector


def described(name, kind, arch):
    width = {"avx2": 8, "avx512": 16}.get(arch, 1)
    limits = (132, 1024, 49152, 80 << 30, 20 << 30, width, 90 * (arch == "sm_90"))
    return Device(name, "", "1", kind, "", arch, *limits, half=True)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.jsonl")), ids=lambda path: path.stem)
def test_every_default_is_legal_and_stands_once(registry, path):
    header, *rows = map(json.loads, path.read_text().splitlines())
    device = described(header["device"], header["kind"], header["arch"])
    problems = [Problem.from_json(json.dumps(row["problem"])) for row in rows]
    assert len(set(problems)) == len(rows)
    for row, problem in zip(rows, problems, strict=True):
        kernel = registry.kernel(row["op"], row["kernel"])
        assert not registry.refusal(kernel, problem, device)
        assert kernel.space(registry.scope(problem, device)).allows(row["config"]), row


def test_a_processor_of_the_same_name_and_another_generation_is_not_the_same_device():
    own, _, _ = shipped_tiers(described("AMD EPYC", "cpu", "avx2"), "Conv2D")
    by_name, by_arch, _ = shipped_tiers(described("AMD EPYC", "cpu", "avx512"), "Conv2D")
    assert own
    assert by_name == []
    assert by_arch


def test_a_kernel_that_lost_is_not_borrowed_in_place_of_the_one_that_beat_it(registry, device, monkeypatch):
    def product(rows):
        return registry.problem("MatMul", {"a": Tensor((rows, 64)), "b": Tensor((64, 64), const=True)})

    def winner(kernel, config, best):
        return SimpleNamespace(problem=product(1), kernel=kernel, config=config, best=best, us=1.0, plan="")

    selector, plain = Selector(registry, device), registry.kernel("MatMul", "plain")
    first = plain.search_space(registry.scope(product(128), device)).first()
    monkeypatch.setattr(
        selector, "winners", lambda op: [winner("blocked", {"MR": 0}, True), winner("plain", first, False)]
    )
    monkeypatch.setattr(selector, "is_current", lambda winner: True)
    assert selector.choose(product(128)).kernel.name != "plain"
