import runpy
from pathlib import Path

import pytest
import tomli

from kreg.cases.tables import mismatch, read_table, table_cases

ROOT = Path(__file__).parents[2]
BENCHMARKS = ROOT / "benchmarks/shapes"


def test_the_page_of_ops_is_current():
    script = runpy.run_path(ROOT / "scripts/ops_page.py")
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run python scripts/ops_page.py"


@pytest.mark.parametrize(
    ("name", "table"),
    [
        *((name, "elementwise") for name in ("Erf", "Mul", "BiasAdd", "SelectV2", "Cast", "AddN", "ReluGrad")),
        *((name, "reduce") for name in ("Sum", "ArgMax", "Cumsum")),
        ("Softmax", "softmax"),
        ("MaxPool", "pool"),
        ("FusedBatchNormV3", "batch_norm"),
        ("DepthwiseConv2dNative", "mobilenet_depthwise"),
    ],
)
def test_every_row_of_a_shipped_table_has_a_kernel(name, table, registry, device):
    cases = table_cases(registry, registry.op(name), read_table(table))
    assert cases and all(registry.preferred(case.problem, device) for case in cases)


def test_the_bandwidth_tables_describe_their_ops(registry):
    work = tomli.loads((BENCHMARKS / "bandwidth.toml").read_text())["work"]
    assert work and not any(mismatch(registry.op(item["op"]), read_table(BENCHMARKS / item["table"])) for item in work)
