/* What the library's files share. Functions that return int give 0 on success, and else have called kreg_fail. */
#ifndef KREG_INTERNAL_H
#define KREG_INTERNAL_H

#define CL_TARGET_OPENCL_VERSION 120
#ifdef __APPLE__
#include <OpenCL/cl.h>
#else
#include <CL/cl.h>
#endif
#include <stdio.h>

#include "plan.h"

#define KREG_TEXT 256
#define KREG_PATH 4096

typedef struct {
    cl_device_id id;
    cl_device_type type;
    char name[KREG_TEXT], vendor[KREG_TEXT], platform[KREG_TEXT], driver[2 * KREG_TEXT + 3];
} kreg_device;

struct kreg_session {
    const kreg_model *model;
    kreg_device device;
    cl_context context;
    cl_command_queue queue;
    cl_mem *buffers;
    cl_program *programs;
    uint64_t *keys; /* of the programs, in the cache */
    cl_kernel *kernels;
    size_t compiled, cached;
    int ready, unsaved;
    char data[KREG_PATH], cache[KREG_PATH], error[KREG_PATH];
};

typedef struct {
    unsigned char *data;
    size_t size;
} kreg_bytes;

/* support.c */
int kreg_fail(kreg_session *session, const char *format, ...);
int kreg_check(kreg_session *session, cl_int status, const char *doing, const char *what);
void *kreg_allocate(kreg_session *session, size_t count, size_t size); /* zeroed; NULL on failure */
FILE *kreg_open_data(kreg_session *session, const char *name);
kreg_bytes kreg_read_all(FILE *file); /* closes the file and adds a zero byte; `data` is NULL on failure */
uint32_t kreg_checksum(const void *data, size_t size);
float kreg_widen(uint16_t bits, kreg_dtype dtype);
uint16_t kreg_narrow(float value, kreg_dtype dtype);

/* device.c */
int kreg_pick_device(kreg_session *session, const char *wanted);

/* programs.c */
int kreg_build_programs(kreg_session *session);
void kreg_save_programs(kreg_session *session);

#endif
