import pytest

from kreg.core.device import Device
from kreg.core.plan import Launch, Plan, Program
from kreg.store.records import Records, Run

REGISTRY = """
[kernel.Relu.mine]
source = "relu.cl"
tune = { WG = [64, 32], WRONG = [0, 1] }
require = ["WG <= 128"]
launch = [{ entry = "relu", args = ["x", "y", "int32(y.size)"], items = ["y.size"], local = ["WG"] }]
"""
SOURCE = """
__kernel void relu(__global const float *x, __global float *y, int n) {
    const int i = get_global_id(0);
    if (i < n) y[i] = WRONG ? x[i] : fmax(x[i], FLOOR);
}
"""


@pytest.fixture
def project(tmp_path, home, monkeypatch):
    """The current folder, with a Relu kernel in registry.toml. Calling it rewrites the kernel's floor."""

    def set_floor(floor):
        (tmp_path / "relu.cl").write_text(SOURCE.replace("FLOOR", floor))

    monkeypatch.chdir(tmp_path)
    (tmp_path / "registry.toml").write_text(REGISTRY)
    set_floor("0.0f")
    return set_floor


@pytest.fixture
def store(home):
    return Records()


@pytest.fixture
def add_run(store):
    """Stores a made-up run. Each record's `plan` is taken as the source of its plan."""

    def add(records, command="test", device="Board", name=None, driver="1", options=None, finished=True):
        board = Device(device, "Platform", driver, "gpu", "arm", "", 4, 256, 1 << 15, 1 << 30, 1 << 28, 4)
        run = Run(command, ["--all"], options or {}, ".", board, {}, 1.8e9, name=name, exit=0 if finished else None)
        store.begin(run)
        plans = {}
        for number, record in enumerate(records, 1):
            record.run, record.number, record.problem = run.id, number, record.case
            if record.plan:
                plan = Plan((Program(record.plan),), (), (Launch(0, "entry", (), (1,), None),))
                record.plan = plans.setdefault(record.plan, plan).key
        store.append(run, records, plans.values())
        return run

    return add
