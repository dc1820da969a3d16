/* The tables that describe a model's buffers, programs and launches. */
#ifndef KREG_PLAN_H
#define KREG_PLAN_H

#include <stdint.h>

#include "kreg.h"

#define KREG_NONE SIZE_MAX

typedef enum {
    KREG_OWN,    /* an arena for activations, or packed weights */
    KREG_REGION, /* part of the arena `parent`, or a 1-D image over the buffer `parent` */
    KREG_WEIGHT, /* from weights.bin */
    KREG_RAW     /* the same, but needed only until it is packed */
} kreg_storage;

typedef struct {
    kreg_storage storage;
    size_t bytes;
    size_t offset; /* in the parent, or in weights.bin */
    size_t parent;
    uint32_t checksum;
    uint32_t pixel; /* for an RGBA image, its cl_channel_type; else 0 */
    size_t width, height;
} kreg_buffer;

typedef struct {
    const char *file, *options;
    const char *const *rewrites; /* old, new, old, new, ..., NULL: replacements in the built binary */
} kreg_program;

/* The last three are one of the schedule's numbers: as an integer of value[0] bytes, a float, or local memory. */
typedef enum { KREG_BUFFER, KREG_VALUE, KREG_LOCAL, KREG_OPEN_INTEGER, KREG_OPEN_FLOAT, KREG_OPEN_LOCAL } kreg_passing;

typedef struct {
    kreg_passing passing;
    size_t number; /* a buffer's index, a size in bytes, or a number's index */
    unsigned char value[8];
} kreg_argument;

typedef struct {
    size_t layer, program;
    const char *entry;
    int once; /* packs weights, when the session opens */
    unsigned rank;
    size_t items[3], local[3]; /* a local size of 0 leaves it to the driver */
    size_t open_items[3];      /* unless 0, the index of the number that stands for one of `items` */
    size_t argument_count;
    const kreg_argument *arguments;
} kreg_launch;

typedef struct {
    size_t buffer;     /* KREG_NONE for an input that nothing reads */
    kreg_dtype stored; /* a narrower float than the caller's, under --precision */
} kreg_port;

static inline int64_t kreg_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t kreg_max(int64_t a, int64_t b) { return a > b ? a : b; }

/* The launches for some of the sizes. `evaluate` returns whether it serves these, and if so gives its numbers:
   a 0, the extents of each input and output, and then those that its launches name. */
typedef struct {
    int (*evaluate)(const int64_t *sizes, int64_t *numbers);
    size_t first_launch, end_launch;
    const kreg_port *ports; /* the inputs, then the outputs */
} kreg_schedule;

struct kreg_plan {
    size_t buffer_count, program_count, launch_count, schedule_count, most_numbers;
    const kreg_buffer *buffers;
    const kreg_program *programs;
    const kreg_launch *launches;
    const kreg_schedule *schedules;
};

#endif
