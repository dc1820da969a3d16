// ${problem.op} of long rows in one pass. Several work-groups each hold a part of a row in registers, publish
// its maximum and its sum, and wait for the others'. OpenCL does not promise that groups run side by side, so one
// that has waited long enough works out a missing part itself, to the same bits.
// VEC widens memory accesses. A part is WG x HOLD elements: larger parts wait for fewer others, and smaller ones
// leave room for more work-groups, which have work meanwhile.
<%namespace name="teams" file="/lib/teams.mako"/>
<%
import math

vectors = plan.module("lib/vectors.py")
PATIENCE = 64  # looks at a part before giving up on its group
width = math.gcd(VEC, length)
floats, parts = vector("float", width), cdiv(length, WG * HOLD)
held = range(cdiv(length, parts * WG * width))
span = len(held) * WG * width
ragged = parts * span != length
logarithm = problem.op == "LogSoftmax"
fmax, add, least = "fmax({}, {})".format, "({} + {})".format, "min({}, {})".format
shared = {"top": "float", "total": "float", "missing": "int", "row_top": "float", "row_total": "float"}
published = plan.scratch("published", 2 * rows * parts, "uint32")

def column(turn):
    return f"first + {turn * WG * width}"

def combine(name, function):
    return teams.combine(name, shared[name], function, WG, WG, declared=True)
%>
${teams.preamble()}
// A NaN that is never published.
#define PENDING 0xffffffffu

${kernel("clear", published, items=[published.size], local=[WG])} {
    if (get_global_id(0) < ${published.size}) ${published}[get_global_id(0)] = PENDING;
}

${kernel("softmax", x, published, y, items=[rows * parts * WG], local=[WG])} {
% for name, ctype in shared.items():
    ${teams.declare(name, ctype, WG, WG)}
% endfor
    const int me = get_local_id(0), own = get_group_id(0) % ${parts}, row = get_group_id(0) / ${parts} * ${length};
    volatile __global uint *tops = ${published} + (get_group_id(0) - own) * 2, *totals = tops + ${parts};
    ${floats} ${", ".join(f"v{turn}" for turn in held)};
    int part = own, patience = ${PATIENCE}, first, missing;
    float top, their_top, their_total;
    for (;; patience = 1) {
        first = part * ${span} + me * ${width};
% for turn in held:
        v${turn} = ${x.load(f"row + min({column(turn)}, {length - width})" if ragged else f"row + {column(turn)}", width, aligned=True)};
% endfor
% for turn in held if ragged else ():
        v${turn} = ${column(turn)} < ${length} ? v${turn} : -INFINITY;
% endfor
        const ${floats} peaks = ${vectors.tree([f"v{turn}" for turn in held], fmax)};
        ${vectors.fold_lanes("float", "peak", "peaks", width, fmax)}
        // Staying above -INFINITY keeps a masked part from giving NaN. A NaN reaches every output through the sum.
        top = fmax(peak, -FLT_MAX);
        ${combine("top", fmax)}
% for turn in held if not logarithm else ():
        v${turn} = ${plan.exp(width)}(v${turn} - top);
% endfor
        const ${floats} sums = ${vectors.tree([f"exp(v{turn} - top)" if logarithm else f"v{turn}" for turn in held], add)};
        ${vectors.fold_lanes("float", "total", "sums", width, add)}
        ${combine("total", add)}

        // Work-item i follows part i. Each word shows by itself whether it has arrived, so no fence is needed.
        uint top_bits = as_uint(-FLT_MAX), total_bits = 0;
        if (me == part) {
            atomic_xchg(tops + me, top_bits = as_uint(top));
            atomic_xchg(totals + me, total_bits = isnan(total) ? 0x7fc00000u : as_uint(total));
        }
        for (int look = 0; look < patience && me < ${parts} && me != part; look++) {
            top_bits = atomic_or(tops + me, 0u);
            total_bits = atomic_or(totals + me, 0u);
            if (top_bits != PENDING && total_bits != PENDING) break;
        }
        their_top = as_float(top_bits);
        their_total = as_float(total_bits);
        missing = top_bits == PENDING || total_bits == PENDING ? me : ${parts};
        ${combine("missing", least)}
        if (missing == ${parts} && part == own) break;
        part = missing < ${parts} ? missing : own;
    }

    float row_top = their_top;
    ${combine("row_top", fmax)}
    float row_total = their_total * exp(their_top - row_top);
    ${combine("row_total", add)}
    const float ${"log_total = log(row_total)" if logarithm else "scale = exp(top - row_top) / row_total"};
% for turn in held:
    ${f"if ({column(turn)} < {length}) " if ragged else ""}${y.store(f"row + {column(turn)}", f"(v{turn} - row_top) - log_total" if logarithm else f"v{turn} * scale", width, aligned=True, column=column(turn))};
% endfor
}
