// Depthwise convolution. Each work-item computes TH x TW outputs for VEC channels, and loads each input once.
// A larger tile reuses more inputs and weights, and takes more registers. WG is the work-group size;
// with WG = 1 a work-item takes all the channels of its tile in turn. With WHOLE, a group covers whole pixels:
// it writes whole cache lines for any number of channels, but shares fewer inputs between neighbouring tiles.
<%! VIEWS = True %>\
<%namespace name="sliding" file="/lib/sliding.mako"/>
${sliding.tiled("depthwise", VEC, TH, TW, WG, "0.0f", weights=w, whole=WHOLE)}
