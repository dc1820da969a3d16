## What the kernels of SqueezeExcite share. Each cuts an image into slabs of channels and bands of pixels, and
## takes two launches. The first layer is linear in the pixels, so the parts' results simply add up:
##
##     squeeze   each part: its share of the means, times its rows of w1, to `partial`
##     excite    each part: the hidden layer from all of `partial`, its own channels' gates, then its pixels
##
## ChannelGates stores the gates themselves, so it needs only one band in the second launch.

<%def name="define_activations(vec)">
static inline float activated(float x) {
    return ${"x < 0.0f ? 0.0f : x" if activation == "relu" else "x / (1.0f + exp(-x))"};
}

static inline ${vec} gated(${vec} x) {
    return ${"1.0f / (1.0f + exp(-x))" if gate == "sigmoid" else f"x < 0.0f ? ({vec})(0.0f) : x > 1.0f ? ({vec})(1.0f) : x"};
}
</%def>

## Declares the work-group's image, channels and pixels.
<%def name="find_part(slab, bands)">
const int image = get_group_id(2), band = get_group_id(1), first_channel = get_group_id(0) * ${slab};
const int first_pixel = image * ${pixels} + band * ${cdiv(pixels, bands)};
const int end_pixel = min(first_pixel + ${cdiv(pixels, bands)}, (image + 1) * ${pixels});
</%def>

## The hidden layer's element r.
<%def name="find_hidden(partial, parts)">
float sum = ${b1.load("r")};
#pragma unroll
for (int part = 0; part < ${parts}; part++) sum += ${partial}[(image * ${parts} + part) * ${R} + r];
hidden[r] = activated(sum);
</%def>
