// ${problem.op}. Each work-item computes TH x TW outputs for VEC channels, and pools each row of a window once.
// A larger tile reuses more where windows overlap, and takes more registers. WG is the work-group size;
// with WG = 1 a work-item takes all the channels of its tile in turn.
<%! VIEWS = True %>\
<%namespace name="sliding" file="/lib/sliding.mako"/>
% if problem.op == "AvgPool":
<%
    def inside(window, position):
        """How many of the window's taps are in the input."""
        if not window.padded:
            return window.taps
        return f"overlap(({position}) * {window.stride} - {window.before}, {window.taps}, {window.size})"

    def average(total, p, q):
        count = f"(float)({inside(rows, p)} * {inside(cols, q)})"
        return f"{total} / {count}" if y.itemsize == 4 else f"{total} * (1.0f / {count})"  # one division serves all lanes
%>
% if rows.padded or cols.padded:
static inline int overlap(int start, int taps, int size) {
    return min(start + taps, size) - max(start, 0);
}
% endif

${sliding.tiled("pool", VEC, TH, TW, WG, "0.0f", combine="({} + {})".format, finish=average)}
% else:
${sliding.tiled("pool", VEC, TH, TW, WG, literal(context["lowest"]), combine="fmax({}, {})".format, idempotent=True)}
% endif
