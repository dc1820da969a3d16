"""Host time of a cached `kreg.ops` call on pyopencl arrays, beside a bare pyopencl launch.

    python benchmarks/call_overhead.py

Only queueing is timed: the device is waited for between bursts, outside the clock. The time includes the driver's
own cost of each launch, which the first row shows.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import contest
import numpy as np

import kreg
from kreg.runtime.calls import DeviceArray
from kreg.runtime.devices import pick_device
from kreg.runtime.drivers import cl
from kreg.runtime.session import Session

_BURST = 50
_BURSTS = 100


def host_us(call: Callable[[], object], queue: Any) -> float:
    samples = []
    for _ in range(_BURSTS):
        call()
        queue.finish()
        start = time.perf_counter()
        for _ in range(_BURST):
            call()
        samples.append((time.perf_counter() - start) * 1e6 / _BURST)
    queue.finish()
    return statistics.median(samples)


def main() -> None:
    args = contest.parser(__doc__).parse_args()
    session, rng, ops = Session.open(pick_device(args.device)), np.random.default_rng(0), kreg.ops
    queue = session.queue

    def resident(*shape: int) -> Any:
        array = DeviceArray(queue, shape, np.float32)
        array.set(rng.standard_normal(shape, np.float32))
        return array

    a, b, image = resident(16, 16), resident(16, 16), resident(1, 8, 8, 16)
    w, strides = kreg.constant(rng.standard_normal((1, 1, 16, 16), np.float32)), [1, 1, 1, 1]
    bias, dense = kreg.constant(np.ones(16, np.float32)), kreg.constant(b)
    layer = kreg.fuse(lambda x: ops.Relu(ops.BiasAdd(ops.MatMul(x, dense), bias)))
    empty = cl.Program(session.context, "__kernel void empty(void) {}").build(cache_dir=False).empty
    calls: dict[str, Callable[[], Any]] = {
        "pyopencl: an empty kernel": lambda: cl.enqueue_nd_range_kernel(queue, empty, (1,), None),
        "Relu": lambda: ops.Relu(features=a),
        "AddV2": lambda: ops.AddV2(x=a, y=b),
        "MatMul": lambda: ops.MatMul(a=a, b=b),
        "Conv2D, constant filter": lambda: ops.Conv2D(input=image, filter=w, strides=strides, padding="SAME"),
        "fused MatMul+BiasAdd+Relu": lambda: layer(a),
    }
    np.testing.assert_allclose(layer(a).get(), np.maximum(a.get() @ b.get() + 1, 0), atol=1e-4)
    results = {name: host_us(call, queue) for name, call in calls.items()}
    print(session.device)
    for name, us in results.items():
        print(f"{name:28}{us:7.1f} us")
    contest.save(args.output, {"benchmark": "call_overhead", "device": str(session.device), "us": results})


if __name__ == "__main__":
    main()
