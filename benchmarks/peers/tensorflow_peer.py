"""TensorFlow's CPU convolution with oneDNN and constant weights, several calls to a graph to hide Python's cost."""

import os
from collections.abc import Iterator
from typing import Any

from contest import Entrant

from kreg.core.case import Arrays
from kreg.runtime.session import Session
from kreg.runtime.timing import Stopwatch

_CALLS_IN_GRAPH = 8


def entrants(session: Session, scope: dict[str, Any], inputs: Arrays) -> Iterator[Entrant]:
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="1")
    import tensorflow as tf

    v1 = tf.compat.v1
    attrs = {name: list(scope[name]) for name in ("strides", "dilations", "explicit_paddings")}
    # oneDNN takes over SAME padding, and not all EXPLICIT padding, so use SAME where it means the same.
    same = scope["stride"] == scope["dilation"] == (1, 1) and {2 * pad + 1 for pad in scope["pads"]} == {scope["R"]}
    attrs |= {"padding": "SAME", "explicit_paddings": []} if same else {"padding": scope["padding"]}
    with tf.Graph().as_default() as graph:
        x, w, last = tf.Variable(inputs["x"]), tf.constant(inputs["w"]), []
        for _ in range(_CALLS_IN_GRAPH):
            with graph.control_dependencies(last):
                last = [tf.raw_ops.Conv2D(input=x.read_value(), filter=w, **attrs)]
        config = v1.ConfigProto(inter_op_parallelism_threads=1)
        # These two passes would drop the repeated calls as dead code.
        rewrites = config.graph_options.rewrite_options
        rewrites.dependency_optimization = rewrites.arithmetic_optimization = rewrites.OFF
        runtime = v1.Session(config=config)
        runtime.run(x.initializer)
        call = runtime.make_callable(last[0])
    yield Entrant("tensorflow", "oneDNN", call(), Stopwatch(call, lambda: None), _CALLS_IN_GRAPH)
