/* What the generated expected.c tells the self-test. For each case, data/selftest.bin holds each input, then each
   output. */
#ifndef KREG_SELFTEST_H
#define KREG_SELFTEST_H

#include "plan.h"

typedef struct {
    const size_t *sizes;
    const double *allowances; /* for each output, the greatest Euclidean distance from its expected values */
} tested_case;

extern const kreg_model *const tested_model;
extern const uint32_t tested_checksum;
extern const tested_case tested_cases[];
extern const size_t tested_case_count;

#endif
