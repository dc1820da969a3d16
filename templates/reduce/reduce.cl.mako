// ${problem.op}. Vectors of VEC run along the contiguous axis, whether it is reduced or kept.
// If there are too few outputs to fill the device, each is split into parts that a further launch combines.
<%! VIEWS = True %>\
% if context.get("LOADS"):
// A team within a work-group of WG shares each part. It is as large as leaves each member LOADS loads.
% else:
// One work-item takes each part, so there are no barriers. WG is the work-group size.
% endif
<%namespace name="passes" file="passes.mako"/>
<%namespace name="teams" file="/lib/teams.mako"/>
<%
fold = plan.module("reduce/folds.py").of_op(problem.op, x.ctype, x.storage)
loads = context.get("LOADS")

def read(index, k, width, aligned):
    return x.load(index, width, aligned)

def write(index, value, width):
    if problem.op in ("Mean", "AvgPool"):
        count = reduction.length
        real = f"(float){count}" if is_open(count) else literal(float(count))
        value = f"{value} / {real if x.ctype == 'float' else most(count, 1)}"
    return y.store(index, value, width, aligned=True)
%>
${fold.preamble}
${teams.preamble() if loads else ""}
${passes.launch("reduce", reduction, fold, [x], read, [y], write, VEC, WG, loads)}
