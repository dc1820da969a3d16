/* What the exported library and the agent share: one device, opened through an OpenCL library found at run time.
   Functions that return int give 0 on success. Otherwise they, and those that return NULL, have called kreg_fail. */
#ifndef KREG_DRIVER_H
#define KREG_DRIVER_H

#include <stdio.h>

#include "opencl.h"

#define KREG_TEXT 256
#define KREG_PATH 4096
#define KREG_MOST_DEVICES 32

typedef struct {
    cl_device_id id;
    cl_ulong type;
    char name[KREG_TEXT], platform[KREG_TEXT], driver[2 * KREG_TEXT + 3];
} kreg_device;

typedef struct {
    kreg_opencl cl;
    kreg_device device;
    cl_context context;
    cl_command_queue queue;
    char error[4 * KREG_PATH];
} kreg_driver;

typedef struct {
    unsigned char *data;
    size_t size;
} kreg_bytes;

/* support.c */
int kreg_fail(kreg_driver *driver, const char *format, ...);
kreg_bytes kreg_read_all(FILE *file); /* closes the file and adds a zero byte; `data` is NULL on failure */
uint32_t kreg_checksum(const void *data, size_t size);

/* opencl.c. With `linked`, a library that the program already uses goes before the usual places. */
int kreg_load_opencl(kreg_driver *driver, int linked);

/* device.c */
kreg_device kreg_identify(const kreg_driver *driver, cl_device_id id);
size_t kreg_list_devices(const kreg_driver *driver, kreg_device devices[KREG_MOST_DEVICES]);
int kreg_start(kreg_driver *driver); /* creates whichever of the context and the queue is missing */
void kreg_stop(kreg_driver *driver);
/* An RGBA image. With `buffer` it has one dimension, and shares that buffer's memory. */
cl_mem kreg_create_image(const kreg_driver *driver, cl_uint type, size_t width, size_t height, cl_mem buffer,
                         cl_int *status);

/* describe.c: one JSON object */
void kreg_describe(const kreg_driver *driver, const kreg_device *device, FILE *out);

/* compile.c */
cl_program kreg_from_source(kreg_driver *driver, const char *source, const char *options); /* the error is the log */
cl_program kreg_from_binary(kreg_driver *driver, kreg_bytes binary, const char *options);
/* Releases `built`. `rewrites` is old, new, old, new, ..., NULL: replacements in its binary. */
cl_program kreg_rewritten(kreg_driver *driver, cl_program built, const char *const *rewrites, const char *options);
kreg_bytes kreg_binary_of(const kreg_driver *driver, cl_program program); /* `data` is NULL if there is none */

#endif
