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
% endfor
${table("kreg_open_size", "sizes", tables.sizes)}\
% for index, (conditions, numbers) in enumerate(tables.evaluations):

static int evaluate_${index}(const int64_t *given, int64_t *numbers) {
    (void)given;
% for condition in conditions:
    if (!(${condition})) return 0;
% endfor
% for place, number in enumerate(numbers):
    numbers[${place}] = ${number};
% endfor
    return 1;
}
% endfor
${table("kreg_schedule", "schedules", tables.schedules)}\

static const struct kreg_plan plan = {
    ${len(tables.buffers)}, ${len(tables.programs)}, ${len(tables.launches)}, ${len(tables.schedules)}, ${max(len(numbers) for _, numbers in tables.evaluations)},
    buffers, programs, launches, schedules,
};

const kreg_model ${name}_model = {
    ${string(device.name)}, ${string(device.platform)},
    ${len(schedule.inputs)}, ${len(schedule.outputs)}, ${len(tables.layer_names)}, inputs, outputs, layer_names, &plan,
    ${len(tables.sizes)}, sizes,
};
