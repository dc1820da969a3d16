"""Activation memory against the largest live set, and planning time against the number of nodes.

    python benchmarks/planning.py [MODEL|PACK]...

Planning is fusion, choosing and rendering kernels, and assigning buffers; nothing is compiled. So `--h200` can plan
for that GPU on a machine that lacks it.
"""

import itertools
import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import contest
import numpy as np
from resnet import kreg_net
from resnet.model import ResNet50

from kreg.capture.models import open_model
from kreg.compile.planner import Options, plan_graph
from kreg.core.device import Device
from kreg.graph.builder import Builder, Value
from kreg.graph.graph import Graph
from kreg.importers.packs import read_pack
from kreg.registry import Registry, load_registry
from kreg.runtime.devices import pick_device
from kreg.tune.selection import Selector

_WIDTHS = (32, 64, 96, 160, 256)
_H200 = Device("NVIDIA H200", "NVIDIA CUDA", "", "gpu", "nvidia", "sm_90", 132, 1024, 49152, 140 << 30, 35 << 30, 1, 90)


def _dense(g: Builder, x: Value, width: int) -> Value:
    weights = np.broadcast_to(np.float32(0.01), (x.shape[1], width))
    return g.Relu(g.BiasAdd(g.MatMul(x, weights), np.zeros(width, np.float32)))


def residual(g: Builder, x: Value, nodes: int, rng: random.Random) -> Value:
    """Few tensors are alive at once."""
    while len(g.graph.layers) < nodes:
        x = g.AddV2(x, _dense(g, _dense(g, x, rng.choice(_WIDTHS)), x.shape[1]))
    return x


def training(g: Builder, x: Value, nodes: int, rng: random.Random) -> Value:
    """Every tensor of the first half is read again in the second, in reverse, as in a backward pass."""
    saved = [x]
    while len(saved) * 7 < nodes:
        saved.append(_dense(g, saved[-1], rng.choice(_WIDTHS)))
    x = saved.pop()
    for earlier in reversed(saved):
        x = g.Mul(_dense(g, x, earlier.shape[1]), earlier)
    return x


def tangled(g: Builder, x: Value, nodes: int, rng: random.Random) -> Value:
    """Each layer also reads a tensor from up to 50 layers back."""
    made = [x]
    while len(g.graph.layers) < nodes:
        earlier = rng.choice(made[-50:])
        made.append(_dense(g, g.AddV2(_dense(g, made[-1], earlier.shape[1]), earlier), rng.choice(_WIDTHS)))
    return made[-1]


def synthetic(registry: Registry, shape: Callable[..., Value], nodes: int) -> Graph:
    g = Builder(registry)
    return g.finish({"y": shape(g, g.input("x", (64, 64)), nodes, random.Random(0))})


def models(registry: Registry, paths: list[Path]) -> Iterator[tuple[str, Graph]]:
    yield "ResNet-50", kreg_net.build(registry, ResNet50(), 1)
    for path in (None, *paths):
        if pack := open_model(path, (), registry):
            yield path.name if path else "digits", read_pack(registry, pack)


def main() -> None:
    parser = contest.parser(__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--nodes", type=int, nargs="*", default=[1250, 2500, 5000, 10_000])
    parser.add_argument("--h200", action="store_true", help="plan for that GPU")
    args = parser.parse_args()
    registry, device = load_registry(), _H200 if args.h200 else pick_device(args.device)
    shapes = itertools.product((residual, training, tangled), args.nodes)
    nets = itertools.chain(models(registry, args.models), ((s.__name__, synthetic(registry, s, n)) for s, n in shapes))
    print(
        f"{'graph':44}{'nodes':>7}{'fused':>7}{'launches':>9}{'live set':>12}{'memory':>12}{'ratio':>7}{'seconds':>9}"
    )
    rows = []
    for (name, net), fuse in ((pair, fuse) for pair in nets for fuse in (True, False)):
        start = time.perf_counter()
        schedule = plan_graph(Selector(registry, device), net, Options(fuse=fuse)).schedule
        seconds, live, used = time.perf_counter() - start, schedule.largest_live_set, schedule.activation_bytes
        sizes = f"{schedule.launches:9}{live:12}{used:12}{used / live:7.2f}"
        print(f"{name:44}{len(net.layers):7}{'yes' if fuse else 'no':>7}{sizes}{seconds:9.2f}", flush=True)
        rows.append({"graph": name, "nodes": len(net.layers), "fused": fuse, "live": live, "used": used, "s": seconds})
    contest.save(args.output, {"benchmark": "planning", "device": str(device), "rows": rows})


if __name__ == "__main__":
    main()
