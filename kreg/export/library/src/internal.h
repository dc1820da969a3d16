/* What the library's files share. Functions that return int give 0 on success, and else have called kreg_fail. */
#ifndef KREG_INTERNAL_H
#define KREG_INTERNAL_H

#include "driver.h"
#include "plan.h"

struct kreg_session {
    const kreg_model *model;
    kreg_driver driver;
    cl_mem *buffers;
    cl_program *programs;
    uint64_t *keys; /* of the programs, in the cache */
    cl_kernel *kernels;
    const kreg_schedule *schedule; /* for the sizes that are set; NULL if they were refused, or the session failed */
    int64_t *sizes, *numbers;
    kreg_tensor *tensors; /* the inputs, then the outputs, at those sizes */
    size_t *extents;      /* their shapes */
    cl_program converters; /* for a caller's float buffers, where the model holds narrower ones */
    size_t compiled, cached;
    int ready, unsaved;
    char data[KREG_PATH], cache[KREG_PATH];
};

/* session.c */
int kreg_check(kreg_session *session, cl_int status, const char *doing, const char *what);
void *kreg_allocate(kreg_session *session, size_t count, size_t size); /* zeroed; NULL on failure */
FILE *kreg_open_data(kreg_session *session, const char *name);
int kreg_launch_on(kreg_session *session, cl_command_queue queue, size_t index, cl_event *event);

/* sizes.c */
int kreg_start_at_maxima(kreg_session *session);

/* floats.c */
float kreg_widen(uint16_t bits, kreg_dtype dtype);
uint16_t kreg_narrow(float value, kreg_dtype dtype);

/* choose.c */
int kreg_pick_device(kreg_driver *driver, const kreg_model *model, const char *wanted);
int kreg_adopt(kreg_driver *driver, cl_context context, cl_command_queue queue);

/* programs.c */
int kreg_build_programs(kreg_session *session);
void kreg_save_programs(kreg_session *session);

#endif
