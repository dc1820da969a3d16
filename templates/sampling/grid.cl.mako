// Samples an image at a grid's places. A work-item takes up to VEC channels of one place; WG is the work-group size.
<%namespace name="exact" file="lib/exact.mako"/>
<%
width = next(width for width in (16, 8, 4, 2, 1) if width <= VEC and C % width == 0)
axes = range(len(extents))
%>
${exact.preamble()}

static inline float reflected(float place, int extent) {
    const float low = ${literal(0.0 if align_corners else -0.5)}, period = 2 * (extent - ${int(align_corners)});
    if (period == 0) return 0;
    const float folded = fmod(fabs(place - low), period);
    return low + fmin(folded, period - folded);
}

// The pixels that a coordinate reads along one axis, with -1 for a zero, and their weights.
static inline void find_taps(float unit, int extent, int *pixels, float *weights) {
    float place = ${"unit" if in_pixels else "(unit + 1) * (0.5f * (extent - 1))" if align_corners else "((unit + 1) * extent - 1) * 0.5f"};
    place = fmin(fmax(place, ${literal(-float(far))}), ${literal(float(far))});
% if mode == "nearest":
    const float first = rint(${"reflected(place, extent)" if padding == "reflection" else "place"});
    weights[0] = 1;
% elif mode == "linear":
    const float first = floor(place);
    weights[1] = place - first;
    weights[0] = 1 - weights[1];
% else:
    const float first = floor(place) - 1, part = place - floor(place);
    weights[0] = -0.75f * part * (part - 1) * (part - 1);
    weights[1] = (1 - part) * (1 + part - 1.25f * part * part);
    weights[2] = part * (0.75f + 1.5f * part - 1.25f * part * part);
    weights[3] = -0.75f * (1 - part) * part * part;
% endif
    for (int tap = 0; tap < ${taps}; tap++) {
        const int at = ${"reflected(first + tap, extent)" if padding == "reflection" and mode != "nearest" else "first + tap"};
        pixels[tap] = ${"at >= 0 && at < extent ? at : -1" if padding == "zeros" else "clamp(at, 0, extent - 1)"};
    }
}

${kernel("grid_sample", x, grid, y, items=[y.size // width], local=[WG])} {
    if (get_global_id(0) >= ${y.size // width}) return;
    const int to = get_global_id(0) * ${width}, point = to / ${max(C, 1)};
    int pixels[${len(extents)}][${taps}];
    float weights[${len(extents)}][${taps}];
% for axis in axes:
    find_taps(${grid.load(f"point * {len(extents)} + {len(extents) - 1 - axis}")}, ${extents[axis]}, pixels[${axis}], weights[${axis}]);
% endfor
    ${vector("float", width)} sum = 0;
    for (int corner = 0; corner < ${taps ** len(extents)}; corner++) {
        int from = point / ${max(points, 1)} * ${x.strides[0]} + to % ${max(C, 1)}, lowest = 0;
        float weight = 1;
% for axis in axes:
        const int tap${axis} = corner / ${taps ** axis} % ${taps};
        lowest = min(lowest, pixels[${axis}][tap${axis}]);
        from += pixels[${axis}][tap${axis}] * ${x.strides[axis + 1]};
        weight *= weights[${axis}][tap${axis}];
% endfor
        if (lowest == 0) sum += weight * ${x.load("from", width, aligned=True)};
    }
    ${y.store("to", "sum", width, aligned=True)};
}
