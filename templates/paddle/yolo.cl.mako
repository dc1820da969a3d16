// Decodes a YOLO head. A work-item scores up to CLASSES classes of one anchor at one cell, and the first of them
// also writes the box. WG is the work-group size.
<%
cells, count = max(H * W, 1), boxes.size // 4

def channel(index):
    return x.load(f"head + ({index}) * {cells}")
%>
__constant float anchors[] = {${", ".join(literal(float(size)) for size in anchors)}};

static inline float sigmoid(float v) { return 1.0f / (1.0f + exp(-v)); }

${kernel("yolo_box", x, sizes, boxes, scores, items=[count, cdiv(class_num, CLASSES)], local=[WG, 1])} {
    const int i = get_global_id(0), first = get_global_id(1) * ${CLASSES};
    if (i >= ${count}) return;
    const int cell = i % ${cells}, anchor = i / ${cells} % ${A}, image = i / ${A * cells};
    const int head = image * ${x.strides[0]} + (${A * bool(iou_aware)} + anchor * ${5 + class_num}) * ${cells} + cell;
    float confidence = sigmoid(${channel(4)});
% if iou_aware:
    const float quality = sigmoid(${x.load(f"image * {x.strides[0]} + anchor * {cells} + cell")});
    confidence = pow(confidence, ${literal(1.0 - iou_aware_factor)}) * pow(quality, ${literal(float(iou_aware_factor))});
% endif
    const bool kept = !(confidence < ${literal(float(conf_thresh))});
    for (int kind = first; kind < min(first + ${CLASSES}, ${class_num}); kind++) {
        ${scores.store(f"i * {class_num} + kind", f"(kept ? confidence * sigmoid({channel('5 + kind')}) : 0.0f)")};
    }
    if (first) return;
    const float2 size = (float2)(${sizes.load("2 * image + 1")}, ${sizes.load("2 * image")});
    const float2 stride = size / (float2)(${W}, ${H}), place = (float2)(cell % ${max(W, 1)}, cell / ${max(W, 1)});
    const float2 shift = (float2)(sigmoid(${channel(0)}), sigmoid(${channel(1)}));
    const float2 centre = (place + ${literal(float(scale_x_y))} * shift - (${literal((scale_x_y - 1) / 2)})) * stride;
    const float2 reach = exp((float2)(${channel(2)}, ${channel(3)})) * vload2(anchor, anchors) * stride / ${literal(2.0 * downsample_ratio)};
    float2 low = centre - reach, high = centre + reach;
% if clip_bbox:
    low = low < 0.0f ? 0.0f : low;
    high = high > size - 1.0f ? size - 1.0f : high;
% endif
    ${boxes.store("4 * i", "(kept ? (float4)(low, high) : (float4)0)", 4, aligned=True)};
}
