// Pools bilinear samples over the bins of regions. A work-item takes up to VEC channels of one bin.
// WG is the work-group size.
<%namespace name="exact" file="lib/exact.mako"/>
<%
width = next(width for width in (16, 8, 4, 2, 1) if width <= VEC and C % width == 0)
floats, (_, H, W, _) = vector("float", width), x.shape
%>
${exact.preamble()}

// A bin along one axis: where it starts, its length, and its number of samples.
typedef struct { float start, step; int count; } Bin;

static inline Bin find_bin(float from, float to, int bin, int bins) {
    const float scale = ${literal(float(scale))}, shift = ${literal(0.5 * half_pixel)};
    const float start = from * scale - shift, length = to * scale - shift - start;
    const float step = divided(${"length" if half_pixel else "fmax(length, 1.0f)"}, bins);
    const Bin found = {start + bin * step, step, ${sampling_ratio or f"fmin(fmax(ceil(step), 0.0f), {most_samples}.0f)"}};
    return found;
}

static inline float place_of(Bin bin, int sample) {
    return bin.start + divided((sample + 0.5f) * bin.step, bin.count);
}

${kernel("roi_align", x, regions, images, y, items=[y.size // width], local=[WG])} {
    if (get_global_id(0) >= ${y.size // width}) return;
    const int to = get_global_id(0) * ${width}, bin = to / ${max(C, 1)}, region = bin / ${prod(size)};
    const float4 corners = ${regions.load("region * 4", 4, aligned=True)};
    const Bin down = find_bin(corners.y, corners.w, bin / ${size[1]} % ${size[0]}, ${size[0]});
    const Bin across = find_bin(corners.x, corners.z, bin % ${size[1]}, ${size[1]});
    const ${images.ctype} image = ${images.load("region")};
    const int samples = image >= 0 && image < ${x.shape[0]} ? down.count * across.count : 0;
    ${floats} pooled = ${"samples ? -INFINITY : 0" if mode == "max" else 0};
    for (int sample = 0; sample < samples; sample++) {
        const float row = place_of(down, sample / across.count), col = place_of(across, sample % across.count);
        const bool inside = row >= -1 && row <= ${H} && col >= -1 && col <= ${W};
        const float r = fmin(fmax(row, 0.0f), ${H - 1}.0f), c = fmin(fmax(col, 0.0f), ${W - 1}.0f);
        for (int corner = 0; corner < 4; corner++) {
            const int below = corner / 2, right = corner % 2;
            const float weight = (below ? r - (int)r : 1 - (r - (int)r)) * (right ? c - (int)c : 1 - (c - (int)c));
            const int pixel = ((int)image * ${H} + min((int)r + below, ${H - 1})) * ${W} + min((int)c + right, ${W - 1});
            ${floats} term = 0;
            if (inside) term = weight * ${x.load(f"pixel * {C} + to % {max(C, 1)}", width, aligned=True)};
            pooled = ${"pooled > term || isnan(pooled) ? pooled : term" if mode == "max" else "pooled + term"};
        }
    }
    ${y.store("to", "pooled" if mode == "max" else "pooled / (float)max(samples, 1)", width, aligned=True)};
}
