// Quantised Softmax in fixed point, one work-item a row; WG is the work-group size. Qm has m integer bits.
// exps[d] is the Q0 exponential of a value that lies d steps below its row's greatest.
<%namespace name="fixed" file="fixedpoint.cl.mako"/>
<%namespace name="narrow" file="rescale32.mako"/>
<% classes = x.shape[-1] %>
${fixed.table("int", "exps", exps)}
${narrow.high_product()}

${kernel("softmax", x, y, items=[y.size // classes], local=[WG])} {
    if (get_global_id(0) >= ${y.size // classes}) return;
    const int first = get_global_id(0) * ${classes}, end = first + ${classes};
    int greatest = ${lowest};
    for (int i = first; i < end; i++) greatest = max(greatest, ${x.load("i")});
    int total = 0;
    for (int i = first; i < end; i++) total = add_sat(total, ((exps[greatest - ${x.load("i")}] >> 11) + 1) >> 1);
    // The Q12 sum's leading bits are a number from 1/2 to 1, which three Newton steps invert in Q2.
    const int bits = 32 - clz(total), leading = total << (31 - bits);
    int inverse = ${newton_start[0]} + high_product(leading, ${newton_start[1]});
    for (int step = 0; step < 3; step++) inverse += 4 * high_product(inverse, (1 << 29) - high_product(leading, inverse));
    const int scale = add_sat(inverse, inverse);
    for (int i = first; i < end; i++) {
        const int halves = high_product(scale, exps[greatest - ${x.load("i")}]) >> (bits + 2);
        ${y.store("i", f"min((halves + 1) >> 1, 255) + {lowest}")};
    }
}
