/* Binds a model's plan to a device. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

int kreg_check(kreg_session *session, cl_int status, const char *doing, const char *what) {
    const int too_big = status == CL_INVALID_WORK_GROUP_SIZE || status == CL_INVALID_WORK_ITEM_SIZE ||
                        status == CL_OUT_OF_RESOURCES || status == CL_INVALID_BUFFER_SIZE ||
                        status == CL_INVALID_IMAGE_SIZE;
    if (!status) return 0;
    return kreg_fail(&session->driver, "%s %s: OpenCL error %d on %s%s", doing, what, (int)status,
                     session->driver.device.name,
                     too_big ? "; that is beyond the device's limits, so export again with --target" : "");
}

void *kreg_allocate(kreg_session *session, size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) kreg_fail(&session->driver, "out of memory");
    return memory;
}

FILE *kreg_open_data(kreg_session *session, const char *name) {
    char path[KREG_PATH + KREG_TEXT];
    snprintf(path, sizeof path, "%s/%s", session->data, name);
    FILE *file = fopen(path, "rb");
    if (!file) kreg_fail(&session->driver, "%s: %s; name the exported data folder", path, strerror(errno));
    return file;
}

static cl_int upload(const kreg_driver *driver, const kreg_buffer *buffer, cl_mem memory, const void *data) {
    const size_t origin[3] = {0, 0, 0}, extent[3] = {buffer->width, buffer->height, 1};
    if (!buffer->bytes) return 0;
    if (buffer->pixel)
        return driver->cl.EnqueueWriteImage(driver->queue, memory, CL_TRUE, origin, extent, 0, 0, data, 0, NULL, NULL);
    return driver->cl.EnqueueWriteBuffer(driver->queue, memory, CL_TRUE, 0, buffer->bytes, data, 0, NULL, NULL);
}

static int load_weight(kreg_session *session, const kreg_buffer *buffer, cl_mem memory) {
    FILE *file = kreg_open_data(session, "weights.bin");
    if (!file) return -1;
    void *data = kreg_allocate(session, buffer->bytes, 1);
    int status = data ? 0 : -1;
    if (data && (buffer->offset > LONG_MAX || fseek(file, (long)buffer->offset, SEEK_SET) ||
                 fread(data, 1, buffer->bytes, file) != buffer->bytes ||
                 kreg_checksum(data, buffer->bytes) != buffer->checksum))
        status = kreg_fail(&session->driver, "%s/weights.bin: is damaged, or from another export; copy it again",
                           session->data);
    if (!status) status = kreg_check(session, upload(&session->driver, buffer, memory, data), "uploading", "weights");
    free(data);
    fclose(file);
    return status;
}

/* Creates the buffer on first use. NULL on failure. */
static cl_mem memory_of(kreg_session *session, size_t index) {
    const kreg_driver *driver = &session->driver;
    const kreg_buffer *buffer = &session->model->plan->buffers[index];
    const cl_buffer_region region = {buffer->offset, buffer->bytes ? buffer->bytes : 1};
    cl_mem *memory = &session->buffers[index], parent = NULL;
    cl_int status;
    if (*memory) return *memory;
    if (buffer->storage == KREG_REGION && !(parent = memory_of(session, buffer->parent))) return NULL;
    if (buffer->pixel)
        *memory = kreg_create_image(driver, buffer->pixel, buffer->width, buffer->height, parent, &status);
    else if (parent)
        *memory = driver->cl.CreateSubBuffer(parent, CL_MEM_READ_WRITE, CL_BUFFER_CREATE_TYPE_REGION, &region, &status);
    else
        *memory = driver->cl.CreateBuffer(driver->context, CL_MEM_READ_WRITE, buffer->bytes > 4 ? buffer->bytes : 4,
                                          NULL, &status);
    if (kreg_check(session, status, "allocating", buffer->pixel ? "an image" : "a buffer")) return NULL;
    const int stored = buffer->storage == KREG_WEIGHT || buffer->storage == KREG_RAW;
    return stored && load_weight(session, buffer, *memory) ? NULL : *memory;
}

static int bind_launch(kreg_session *session, size_t index) {
    const kreg_opencl *cl = &session->driver.cl;
    const kreg_launch *launch = &session->model->plan->launches[index];
    cl_int status;
    cl_kernel kernel = session->kernels[index] =
        cl->CreateKernel(session->programs[launch->program], launch->entry, &status);
    for (cl_uint i = 0; i < launch->argument_count && !status; i++) {
        const kreg_argument *argument = &launch->arguments[i];
        if (argument->passing == KREG_BUFFER) {
            cl_mem memory = memory_of(session, argument->number);
            if (!memory) return -1;
            status = cl->SetKernelArg(kernel, i, sizeof memory, &memory);
        } else if (argument->passing < KREG_OPEN_INTEGER) {
            status =
                cl->SetKernelArg(kernel, i, argument->number, argument->passing == KREG_VALUE ? argument->value : NULL);
        }
    }
    return kreg_check(session, status, "setting up", session->model->layer_names[launch->layer]);
}

int kreg_launch_on(kreg_session *session, cl_command_queue queue, size_t index, cl_event *event) {
    const kreg_launch *launch = &session->model->plan->launches[index];
    size_t items[3];
    for (unsigned i = 0; i < launch->rank; i++) {
        items[i] = launch->open_items[i] ? (size_t)session->numbers[launch->open_items[i]] : launch->items[i];
        if (!items[i]) return 0;
    }
    const cl_int status =
        session->driver.cl.EnqueueNDRangeKernel(queue, session->kernels[index], launch->rank, NULL, items,
                                                launch->local[0] ? launch->local : NULL, 0, NULL, event);
    return kreg_check(session, status, "launching", session->model->layer_names[launch->layer]);
}

/* Frees raw weights, and an image over them. */
static void release_if_raw(kreg_session *session, size_t index) {
    const kreg_buffer *buffers = session->model->plan->buffers;
    const size_t owner = buffers[index].storage == KREG_REGION ? buffers[index].parent : index;
    if (buffers[owner].storage != KREG_RAW) return;
    if (session->buffers[index]) session->driver.cl.ReleaseMemObject(session->buffers[index]);
    session->buffers[index] = NULL;
    if (owner != index) release_if_raw(session, owner);
}

/* Runs a launch that packs weights, then frees the raw ones, so that only one layer's are ever held. */
static int pack(kreg_session *session, size_t index) {
    const kreg_driver *driver = &session->driver;
    const kreg_launch *launch = &session->model->plan->launches[index];
    if (kreg_launch_on(session, driver->queue, index, NULL)) return -1;
    if (kreg_check(session, driver->cl.Finish(driver->queue), "packing", session->model->layer_names[launch->layer]))
        return -1;
    for (size_t i = 0; i < launch->argument_count; i++) {
        if (launch->arguments[i].passing == KREG_BUFFER) release_if_raw(session, launch->arguments[i].number);
    }
    return 0;
}

static int set_up(kreg_session *session, const kreg_options *options, cl_context context, cl_command_queue queue) {
    const kreg_model *model = session->model;
    const struct kreg_plan *plan = model->plan;
    const char *data = options->data ? options->data : "data", *cache = options->cache ? options->cache : "";
    kreg_driver *driver = &session->driver;
    if (strlen(data) >= KREG_PATH || strlen(cache) >= KREG_PATH) return kreg_fail(driver, "a path is too long");
    strcpy(session->data, data);
    strcpy(session->cache, cache);
    session->buffers = kreg_allocate(session, plan->buffer_count, sizeof(cl_mem));
    session->programs = kreg_allocate(session, plan->program_count, sizeof(cl_program));
    session->keys = kreg_allocate(session, plan->program_count, sizeof(uint64_t));
    session->kernels = kreg_allocate(session, plan->launch_count, sizeof(cl_kernel));
    if (*driver->error) return -1;
    if (context || queue ? kreg_adopt(driver, context, queue) : kreg_pick_device(driver, model, options->device))
        return -1;
    if (kreg_start(driver) || kreg_build_programs(session)) return -1;
    for (size_t i = 0; i < plan->launch_count; i++) {
        if (bind_launch(session, i) || (plan->launches[i].once && pack(session, i))) return -1;
    }
    for (const kreg_schedule *each = plan->schedules; each < plan->schedules + plan->schedule_count; each++) {
        for (size_t i = 0; i < model->input_count + model->output_count; i++) {
            if (each->ports[i].buffer != KREG_NONE && !memory_of(session, each->ports[i].buffer)) return -1;
        }
    }
    return kreg_start_at_maxima(session);
}

kreg_session *kreg_open_on(const kreg_model *model, const kreg_options *options, cl_context context,
                           cl_command_queue queue) {
    const kreg_options defaults = {NULL, NULL, NULL};
    kreg_session *session = calloc(1, sizeof *session);
    if (!session) return NULL;
    session->model = model;
    session->ready = !set_up(session, options ? options : &defaults, context, queue);
    return session;
}

kreg_session *kreg_open(const kreg_model *model, const kreg_options *options) {
    return kreg_open_on(model, options, NULL, NULL);
}

const char *kreg_error(const kreg_session *session) {
    return !session ? "out of memory" : *session->driver.error ? session->driver.error : NULL;
}

kreg_info kreg_about(const kreg_session *session) {
    const kreg_device *device = &session->driver.device;
    return (kreg_info){device->name, device->platform, session->compiled, session->cached};
}

void kreg_close(kreg_session *session) {
    if (!session) return;
    const struct kreg_plan *plan = session->model->plan;
    const kreg_opencl *cl = &session->driver.cl;
    if (session->driver.queue) cl->Finish(session->driver.queue);
    for (size_t i = 0; session->kernels && i < plan->launch_count; i++) {
        if (session->kernels[i]) cl->ReleaseKernel(session->kernels[i]);
    }
    for (size_t i = plan->buffer_count; session->buffers && i--;) { /* regions come after their arenas */
        if (session->buffers[i]) cl->ReleaseMemObject(session->buffers[i]);
    }
    for (size_t i = 0; session->programs && i < plan->program_count; i++) {
        if (session->programs[i]) cl->ReleaseProgram(session->programs[i]);
    }
    if (session->converters) cl->ReleaseProgram(session->converters);
    kreg_stop(&session->driver);
    free(session->kernels);
    free(session->buffers);
    free(session->programs);
    free(session->keys);
    free(session->sizes), free(session->numbers), free(session->tensors), free(session->extents);
    free(session);
}
