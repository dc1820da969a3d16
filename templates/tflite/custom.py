"""Custom operators that widely used models carry: SSD's post-processing, and MediaPipe's transposed convolution."""

import struct

import numpy as np
from flatbuffers import flexbuffers

from kreg.core.errors import Unsupported
from kreg.graph.builder import Builder, Value
from kreg.importers.tflite.binding import DeclaredResult

from ..onnx.axes import sliced
from ..tensorflow.selection import best_of_classes
from .shared import floats

_PADDINGS = {1: "SAME", 2: "VALID"}


def transposed_with_bias(g: Builder, inputs: list[Value], y: DeclaredResult, custom_options: bytes) -> Value:
    """Its options are three C integers: the padding, and the strides across and down."""
    (x, w, bias), (code, across, down) = floats(inputs), struct.unpack_from("<3i", custom_options)
    walks = zip(x.shape[1:3], w.shape[1:3], (down, across), strict=True)
    extents = [n * step if _PADDINGS[code] == "SAME" else (n - 1) * step + taps for n, taps, step in walks]
    stated = y.open_shape[1:3] if len(y.open_shape) == 4 else (None, None)
    sizes = (x.shape[0], *(known or extent for known, extent in zip(stated, extents, strict=True)), w.shape[0])
    attrs = {"strides": (1, down, across, 1), "padding": _PADDINGS[code]}
    return g.BiasAdd(g.Conv2DBackpropInput(w.transpose((1, 2, 0, 3)), x, sizes, **attrs), bias)


def _columns(g: Builder, x: Value, start: int, count: int) -> Value:
    return sliced(g, x, [*map(range, x.shape[:-1]), range(start, start + count)])


def detections(g: Builder, inputs: list[Value], custom_options: bytes) -> list[Value]:
    """Decodes offsets from anchors into corners and suppresses them. Gives boxes, classes, scores and their count."""
    options = flexbuffers.Loads(custom_options)
    offsets, scores, anchors = (g.Dequantize(x) if x.quant else x for x in inputs)
    steps = _columns(g, offsets, 0, 4) / np.array([options[f"{axis}_scale"] for axis in "yxhw"])
    sizes = _columns(g, anchors, 2, 2)
    centres, halves = (
        _columns(g, steps, 0, 2) * sizes + _columns(g, anchors, 0, 2),
        g.Exp(_columns(g, steps, 2, 2)) * 0.5 * sizes,
    )
    boxes, classes = g.ConcatV2([centres - halves, centres + halves], 2), options["num_classes"]
    scores, total = _columns(g, scores, scores.shape[2] - classes, classes), options["max_detections"]
    if options["max_classes_per_detection"] != 1:
        raise Unsupported("several classes for each detection are not supported")
    # A score that equals the threshold counts, so the op gets the float just below it.
    least = np.float32(options["nms_score_threshold"])
    thresholds = options["nms_iou_threshold"], np.nextafter(least, -np.inf) if least else -np.finfo(np.float32).tiny
    if options.get("use_regular_nms"):
        rows = g.dense(scores.moveaxis(2, 1))
        chosen, _ = g.SuppressBoxes(boxes, rows, *thresholds, limit=options.get("detections_per_class", 100))
        found, best, kinds, count = best_of_classes(g, boxes, rows, chosen, total)
    else:
        rows = g.Max(scores, [2]).reshape((scores.shape[0], 1, -1))
        chosen, count = g.SuppressBoxes(boxes, rows, *thresholds, limit=total)
        sources = boxes, g.ArgMax(scores, 2).astype("float32"), rows.reshape(scores.shape[:2])
        found, kinds, best = (g.GatherV2(x, chosen.reshape((-1, total)), 1, batch_dims=1) for x in sources)
    return [found, kinds, best, count.astype("float32").reshape([-1])]
