/* Written by `kreg export`. */
#include "${name}.h"
#include "selftest.h"

const kreg_model *const tested_model = &${name}_model;
const uint32_t tested_checksum = ${hex(checksum)}u;
const size_t tested_case_count = ${len(tables.cases)};
const tested_case tested_cases[] = {
% for row in tables.cases:
    ${row},
% endfor
};
