/* What the generated expected.c tells the self-test. data/selftest.bin holds each input, then each output. */
#ifndef KREG_SELFTEST_H
#define KREG_SELFTEST_H

#include "plan.h"

extern const kreg_model *const tested_model;
extern const uint32_t tested_checksum;
extern const double allowances[]; /* for each output, the greatest Euclidean distance from its expected values */

#endif
