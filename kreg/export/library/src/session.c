/* The public functions: binds a model's plan to a device, and runs it. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

static int load_weight(kreg_session *session, const kreg_buffer *buffer, cl_mem memory) {
    FILE *file = kreg_open_data(session, "weights.bin");
    if (!file) return -1;
    void *data = kreg_allocate(session, buffer->bytes, 1);
    int status = data ? 0 : -1;
    if (data && (buffer->offset > LONG_MAX || fseek(file, (long)buffer->offset, SEEK_SET) ||
                 fread(data, 1, buffer->bytes, file) != buffer->bytes ||
                 kreg_checksum(data, buffer->bytes) != buffer->checksum))
        status = kreg_fail(session, "%s/weights.bin: is damaged, or from another export; copy it again", session->data);
    if (!status && buffer->bytes) {
        const cl_int written = clEnqueueWriteBuffer(session->queue, memory, CL_TRUE, 0, buffer->bytes, data, 0, NULL, NULL);
        status = kreg_check(session, written, "uploading", "weights");
    }
    free(data);
    fclose(file);
    return status;
}

/* Creates the buffer on first use. NULL on failure. */
static cl_mem memory_of(kreg_session *session, size_t index) {
    const kreg_buffer *buffer = &session->model->plan->buffers[index];
    cl_mem *memory = &session->buffers[index];
    cl_int status;
    if (*memory) return *memory;
    if (buffer->storage == KREG_REGION) {
        const cl_buffer_region region = {buffer->offset, buffer->bytes ? buffer->bytes : 1};
        cl_mem arena = memory_of(session, buffer->parent);
        if (!arena) return NULL;
        *memory = clCreateSubBuffer(arena, CL_MEM_READ_WRITE, CL_BUFFER_CREATE_TYPE_REGION, &region, &status);
    } else {
        *memory = clCreateBuffer(session->context, CL_MEM_READ_WRITE, buffer->bytes > 4 ? buffer->bytes : 4, NULL, &status);
    }
    if (kreg_check(session, status, "allocating", "a buffer")) return NULL;
    const int stored = buffer->storage == KREG_WEIGHT || buffer->storage == KREG_RAW;
    return stored && load_weight(session, buffer, *memory) ? NULL : *memory;
}

static int bind_launch(kreg_session *session, size_t index) {
    const kreg_launch *launch = &session->model->plan->launches[index];
    const char *layer = session->model->layer_names[launch->layer];
    cl_int status;
    cl_kernel kernel = session->kernels[index] = clCreateKernel(session->programs[launch->program], launch->entry, &status);
    for (cl_uint i = 0; i < launch->argument_count && status == CL_SUCCESS; i++) {
        const kreg_argument *argument = &launch->arguments[i];
        if (argument->passing == KREG_BUFFER) {
            cl_mem memory = memory_of(session, argument->number);
            if (!memory) return -1;
            status = clSetKernelArg(kernel, i, sizeof memory, &memory);
        } else {
            status = clSetKernelArg(kernel, i, argument->number, argument->passing == KREG_VALUE ? argument->value : NULL);
        }
    }
    return kreg_check(session, status, "setting up", layer);
}

static int enqueue(kreg_session *session, cl_command_queue queue, size_t index, cl_event *event) {
    const kreg_launch *launch = &session->model->plan->launches[index];
    const cl_int status = clEnqueueNDRangeKernel(queue, session->kernels[index], launch->rank, NULL, launch->items,
                                                 launch->local[0] ? launch->local : NULL, 0, NULL, event);
    return kreg_check(session, status, "launching", session->model->layer_names[launch->layer]);
}

/* Runs a launch that packs weights, then frees the raw ones, so that only one layer's are ever held. */
static int pack(kreg_session *session, size_t index) {
    const struct kreg_plan *plan = session->model->plan;
    const kreg_launch *launch = &plan->launches[index];
    if (enqueue(session, session->queue, index, NULL)) return -1;
    if (kreg_check(session, clFinish(session->queue), "packing", session->model->layer_names[launch->layer])) return -1;
    for (size_t i = 0; i < launch->argument_count; i++) {
        const size_t buffer = launch->arguments[i].number;
        if (launch->arguments[i].passing != KREG_BUFFER || plan->buffers[buffer].storage != KREG_RAW) continue;
        if (session->buffers[buffer]) clReleaseMemObject(session->buffers[buffer]);
        session->buffers[buffer] = NULL;
    }
    return 0;
}

static int set_up(kreg_session *session, const kreg_options *options) {
    const struct kreg_plan *plan = session->model->plan;
    const char *data = options->data ? options->data : "data", *cache = options->cache ? options->cache : "";
    cl_int status;
    if (strlen(data) >= KREG_PATH || strlen(cache) >= KREG_PATH) return kreg_fail(session, "a path is too long");
    strcpy(session->data, data);
    strcpy(session->cache, cache);
    session->buffers = kreg_allocate(session, plan->buffer_count, sizeof(cl_mem));
    session->programs = kreg_allocate(session, plan->program_count, sizeof(cl_program));
    session->keys = kreg_allocate(session, plan->program_count, sizeof(uint64_t));
    session->kernels = kreg_allocate(session, plan->launch_count, sizeof(cl_kernel));
    if (*session->error || kreg_pick_device(session, options->device)) return -1;
    session->context = clCreateContext(NULL, 1, &session->device.id, NULL, NULL, &status);
    if (kreg_check(session, status, "creating", "a context")) return -1;
    session->queue = clCreateCommandQueue(session->context, session->device.id, 0, &status);
    if (kreg_check(session, status, "creating", "a queue") || kreg_build_programs(session)) return -1;
    for (size_t i = 0; i < plan->launch_count; i++) {
        if (bind_launch(session, i) || (plan->launches[i].once && pack(session, i))) return -1;
    }
    for (size_t i = 0; i < session->model->output_count; i++) {
        if (!memory_of(session, plan->outputs[i].buffer)) return -1;
    }
    return 0;
}

kreg_session *kreg_open(const kreg_model *model, const kreg_options *options) {
    const kreg_options defaults = {NULL, NULL, NULL};
    kreg_session *session = calloc(1, sizeof *session);
    if (!session) return NULL;
    session->model = model;
    session->ready = !set_up(session, options ? options : &defaults);
    return session;
}

const char *kreg_error(const kreg_session *session) {
    return !session ? "out of memory" : *session->error ? session->error : NULL;
}

static int write_input(kreg_session *session, const kreg_tensor *tensor, const kreg_port *port, const void *data) {
    uint16_t *narrow = NULL;
    if (port->buffer == KREG_NONE || !tensor->count) return 0;
    if (!data) return kreg_fail(session, "the input %s is NULL", tensor->name);
    cl_mem memory = memory_of(session, port->buffer);
    if (!memory) return -1;
    if (port->stored != tensor->dtype) {
        if (!(narrow = kreg_allocate(session, tensor->count, sizeof *narrow))) return -1;
        for (size_t i = 0; i < tensor->count; i++) narrow[i] = kreg_narrow(((const float *)data)[i], port->stored);
    }
    const size_t bytes = narrow ? tensor->count * sizeof *narrow : tensor->bytes;
    const cl_int status =
        clEnqueueWriteBuffer(session->queue, memory, CL_TRUE, 0, bytes, narrow ? narrow : data, 0, NULL, NULL);
    free(narrow);
    return kreg_check(session, status, "writing", tensor->name);
}

static int read_output(kreg_session *session, const kreg_tensor *tensor, const kreg_port *port, void *data) {
    uint16_t *narrow = NULL;
    if (!tensor->count) return 0;
    if (!data) return kreg_fail(session, "the output %s is NULL", tensor->name);
    if (port->stored != tensor->dtype && !(narrow = kreg_allocate(session, tensor->count, sizeof *narrow))) return -1;
    const size_t bytes = narrow ? tensor->count * sizeof *narrow : tensor->bytes;
    const cl_int status = clEnqueueReadBuffer(session->queue, session->buffers[port->buffer], CL_TRUE, 0, bytes,
                                              narrow ? narrow : data, 0, NULL, NULL);
    for (size_t i = 0; narrow && i < tensor->count; i++) ((float *)data)[i] = kreg_widen(narrow[i], port->stored);
    free(narrow);
    return kreg_check(session, status, "reading", tensor->name);
}

static int start(kreg_session *session, const void *const *inputs) {
    if (!session || !session->ready) return -1; /* the error is still kreg_open's */
    const kreg_model *model = session->model;
    *session->error = 0;
    for (size_t i = 0; i < model->input_count; i++) {
        if (write_input(session, &model->inputs[i], &model->plan->inputs[i], inputs ? inputs[i] : NULL)) return -1;
    }
    return 0;
}

int kreg_run(kreg_session *session, const void *const *inputs, void *const *outputs) {
    if (start(session, inputs)) return -1;
    const kreg_model *model = session->model;
    for (size_t i = 0; i < model->plan->launch_count; i++) {
        if (!model->plan->launches[i].once && enqueue(session, session->queue, i, NULL)) return -1;
    }
    for (size_t i = 0; i < model->output_count; i++) {
        if (read_output(session, &model->outputs[i], &model->plan->outputs[i], outputs ? outputs[i] : NULL)) return -1;
    }
    if (session->unsaved) kreg_save_programs(session);
    return 0;
}

static int time_launch(kreg_session *session, cl_command_queue queue, size_t index, double *microseconds) {
    cl_ulong began = 0, ended = 0;
    cl_event event;
    if (enqueue(session, queue, index, &event)) return -1;
    cl_int status = clWaitForEvents(1, &event);
    if (!status) status = clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof began, &began, NULL);
    if (!status) status = clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof ended, &ended, NULL);
    clReleaseEvent(event);
    *microseconds += (double)(ended - began) / 1e3;
    return kreg_check(session, status, "timing", session->model->plan->launches[index].entry);
}

int kreg_profile(kreg_session *session, const void *const *inputs, double *microseconds) {
    if (start(session, inputs) || kreg_check(session, clFinish(session->queue), "writing", "the inputs")) return -1;
    const struct kreg_plan *plan = session->model->plan;
    cl_int created;
    cl_command_queue queue = clCreateCommandQueue(session->context, session->device.id, CL_QUEUE_PROFILING_ENABLE, &created);
    int status = kreg_check(session, created, "creating", "a profiling queue");
    for (size_t i = 0; i < session->model->layer_count; i++) microseconds[i] = 0;
    for (size_t i = 0; i < plan->launch_count && !status; i++) {
        if (!plan->launches[i].once) status = time_launch(session, queue, i, &microseconds[plan->launches[i].layer]);
    }
    if (queue) clReleaseCommandQueue(queue);
    return status;
}

kreg_info kreg_about(const kreg_session *session) {
    return (kreg_info){session->device.name, session->device.platform, session->compiled, session->cached};
}

void kreg_close(kreg_session *session) {
    if (!session) return;
    const struct kreg_plan *plan = session->model->plan;
    if (session->queue) clFinish(session->queue);
    for (size_t i = 0; session->kernels && i < plan->launch_count; i++) {
        if (session->kernels[i]) clReleaseKernel(session->kernels[i]);
    }
    for (size_t i = plan->buffer_count; session->buffers && i--;) { /* regions come after their arenas */
        if (session->buffers[i]) clReleaseMemObject(session->buffers[i]);
    }
    for (size_t i = 0; session->programs && i < plan->program_count; i++) {
        if (session->programs[i]) clReleaseProgram(session->programs[i]);
    }
    if (session->queue) clReleaseCommandQueue(session->queue);
    if (session->context) clReleaseContext(session->context);
    free(session->kernels);
    free(session->buffers);
    free(session->programs);
    free(session->keys);
    free(session);
}
