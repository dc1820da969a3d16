// ${problem.op} as a maximum of 64-bit keys: the value's rank above its inverted position, so that the first tie wins.
// VEC widens memory accesses. A team within a work-group of WG is as large as leaves each member LOADS loads.
<%namespace name="passes" file="passes.mako"/>
<%namespace name="teams" file="/lib/teams.mako"/>
<%
fold = plan.module("reduce/folds.py").extreme("long", "long", largest=True)
largest = problem.op == "ArgMax"
leaders = plan.module("reduce/folds.py").Leaders(x.load, largest) if x.ctype == "float" else None
widths = {1, plan.module("reduce/split.py").split(reduction, device, VEC, WG, LOADS).width}

def read(index, k, width, aligned):
    return f"key{width}({x.load(index, width, aligned)}, ({vector('uint', width)})({k}))"

def write(index, key, width):
    position = f"convert_{vector(y.ctype, width)}(~{key} & 0xffffffffL)"
    return y.store(index, position, width, aligned=True)
%>
${teams.preamble()}

% for width in sorted(widths):
<% ints, lanes = vector("int", width), range(width) if reduction.along_rows else [0] %>
static inline ${vector("long", width)} key${width}(${vector(x.ctype, width)} value, ${vector("uint", width)} k) {
% if x.ctype == "float":
    // fmax ranks a NaN last. Both zeros get one rank.
    const ${ints} bits = as_${ints}(fmax(${"value" if largest else "-value"}, -INFINITY));
    const ${ints} rank = bits < 0 ? -(bits & INT_MAX) : bits;
% else:
    const ${ints} rank = ${"value" if largest else "~value"};
% endif
    return upsample(rank, ~(k + (${vector("uint", width)})(${", ".join(map(str, lanes))})));
}
% endfor

${passes.launch("position", reduction, fold, [x], read, [y], write, VEC, WG, LOADS, leaders)}
