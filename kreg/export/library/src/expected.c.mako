/* Written by `kreg export`. */
#include "${name}.h"
#include "selftest.h"

const kreg_model *const tested_model = &${name}_model;
const uint32_t tested_checksum = ${hex(checksum)}u;
const double allowances[] = {${", ".join(map(repr, allowances))}};
