/* Written by `kreg export`: the tables that plan.h describes. */
#include "${name}.h"
#include "plan.h"
## C99 has no empty arrays.
<%def name="table(kind, label, rows)">
% if rows:
static const ${kind} ${label}[] = {
% for row in rows:
    ${row},
% endfor
};
% else:
static const ${kind} ${label}[1];
% endif
</%def>\
${table("kreg_buffer", "buffers", tables.buffers)}\
${table("kreg_program", "programs", tables.programs)}\
${table("kreg_launch", "launches", tables.launches)}\
${table("char *const", "layer_names", tables.layer_names)}\
% for side in ("input", "output"):
${table("kreg_tensor", f"{side}s", tables.tensors[side])}\
${table("kreg_port", f"{side}_ports", tables.ports[side])}\
% endfor

static const struct kreg_plan plan = {
    ${len(tables.buffers)}, ${len(tables.programs)}, ${len(tables.launches)}, buffers, programs, launches, input_ports, output_ports,
};

const kreg_model ${name}_model = {
    ${string(device.name)}, ${string(device.platform)},
    ${len(schedule.inputs)}, ${len(schedule.outputs)}, ${len(schedule.stages)}, inputs, outputs, layer_names, &plan,
};
