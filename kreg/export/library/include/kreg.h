/* Runs a model that `kreg export` wrote. It builds with C99 alone, and finds OpenCL 1.2 when a session opens. */
#ifndef KREG_H
#define KREG_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    KREG_FLOAT32, KREG_FLOAT16, KREG_BFLOAT16, KREG_BOOL, KREG_INT8, KREG_UINT8,
    KREG_INT16, KREG_UINT16, KREG_INT32, KREG_UINT32, KREG_INT64
} kreg_dtype;

/* An input or output: dense and row-major. If `scale` is not 0, real = scale * (stored - zero_point). */
typedef struct {
    const char *name;
    kreg_dtype dtype;
    size_t rank;
    const size_t *shape;
    size_t count; /* of elements */
    size_t bytes;
    float scale;
    int zero_point;
} kreg_tensor;

/* A size that kreg_set_sizes chooses, from 1 to `maximum`. */
typedef struct {
    const char *name;
    size_t maximum;
} kreg_open_size;

/* The exported header declares one of these. Its tensors have every open size at its maximum. */
typedef struct {
    const char *device, *platform; /* what the kernels were chosen for */
    size_t input_count, output_count, layer_count;
    const kreg_tensor *inputs, *outputs;
    const char *const *layer_names;
    const struct kreg_plan *plan;
    size_t size_count;
    const kreg_open_size *sizes;
} kreg_model;

/* Start from zeros: every member has a default. */
typedef struct {
    const char *data;   /* the exported data folder; default "data" */
    const char *cache;  /* a file in which to keep compiled kernels; default none */
    const char *device; /* part of a platform or device name; default KREG_DEVICE, the model's device, or a GPU */
} kreg_options;

typedef struct {
    const char *device, *platform;
    size_t compiled, cached; /* programs that were built from source, and from the cache */
} kreg_info;

/* One thread may use a session at a time. */
typedef struct kreg_session kreg_session;

/* Builds the kernels and loads the weights. Ask kreg_error whether that worked, and call kreg_close either way. */
kreg_session *kreg_open(const kreg_model *model, const kreg_options *options);

/* OpenCL's cl_context, cl_command_queue and cl_mem point to these. */
struct _cl_context;
struct _cl_command_queue;
struct _cl_mem;

/* The same, on the caller's context and in-order queue, which it retains. Either may be NULL. */
kreg_session *kreg_open_on(const kreg_model *model, const kreg_options *options, struct _cl_context *context,
                           struct _cl_command_queue *queue);

/* Why the last call failed, or NULL if it did not. */
const char *kreg_error(const kreg_session *session);

/* Sets the sizes of later runs, in the order of the model's `sizes`. A session starts at the maxima.
   Returns 0 on success. After a refusal, runs fail until other sizes are set. */
int kreg_set_sizes(kreg_session *session, const size_t *sizes);

/* The inputs and outputs at the sizes that are set. The arrays are the session's, and change with the sizes. */
const kreg_tensor *kreg_inputs(const kreg_session *session);
const kreg_tensor *kreg_outputs(const kreg_session *session);

/* Runs the model and waits. The arrays follow the model's `inputs` and `outputs`. Returns 0 on success. */
int kreg_run(kreg_session *session, const void *const *inputs, void *const *outputs);

/* Queues a run on OpenCL buffers, and does not wait. Each holds its tensor's `bytes`. Returns 0 on success. */
int kreg_enqueue(kreg_session *session, struct _cl_mem *const *inputs, struct _cl_mem *const *outputs);

/* The queue that the session runs on. */
struct _cl_command_queue *kreg_queue(const kreg_session *session);

/* Runs the model, and gives the device's time for each layer. Returns 0 on success. */
int kreg_profile(kreg_session *session, const void *const *inputs, double *microseconds);

kreg_info kreg_about(const kreg_session *session);

void kreg_close(kreg_session *session);

#ifdef __cplusplus
}
#endif

#endif
