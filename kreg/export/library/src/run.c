/* Runs a session: on the host's arrays, on the caller's OpenCL buffers, or layer by layer with a clock. */
#include <stdlib.h>

#include "internal.h"

static const char CONVERTERS[] =
    "#define I get_global_id(0)\n"
    "kernel void to_half(global const float *x, global half *y) { vstore_half_rte(x[I], I, y); }\n"
    "kernel void from_half(global const half *x, global float *y) { y[I] = vload_half(I, x); }\n"
    "kernel void to_bfloat(global const uint *x, global ushort *y) {\n"
    "    y[I] = (x[I] & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : (x[I] + 0x7fff + (x[I] >> 16 & 1)) >> 16;\n"
    "}\n"
    "kernel void from_bfloat(global const ushort *x, global uint *y) { y[I] = (uint)x[I] << 16; }\n";

static int write_input(kreg_session *session, const kreg_tensor *tensor, const kreg_port *port, const void *data) {
    kreg_driver *driver = &session->driver;
    uint16_t *narrow = NULL;
    if (port->buffer == KREG_NONE || !tensor->count) return 0;
    if (!data) return kreg_fail(driver, "the input %s is NULL", tensor->name);
    if (port->stored != tensor->dtype) {
        if (!(narrow = kreg_allocate(session, tensor->count, sizeof *narrow))) return -1;
        for (size_t i = 0; i < tensor->count; i++) narrow[i] = kreg_narrow(((const float *)data)[i], port->stored);
    }
    const size_t bytes = narrow ? tensor->count * sizeof *narrow : tensor->bytes;
    const cl_int status = driver->cl.EnqueueWriteBuffer(driver->queue, session->buffers[port->buffer], CL_TRUE, 0,
                                                        bytes, narrow ? narrow : data, 0, NULL, NULL);
    free(narrow);
    return kreg_check(session, status, "writing", tensor->name);
}

static int read_output(kreg_session *session, const kreg_tensor *tensor, const kreg_port *port, void *data) {
    kreg_driver *driver = &session->driver;
    uint16_t *narrow = NULL;
    if (!tensor->count) return 0;
    if (!data) return kreg_fail(driver, "the output %s is NULL", tensor->name);
    if (port->stored != tensor->dtype && !(narrow = kreg_allocate(session, tensor->count, sizeof *narrow))) return -1;
    const size_t bytes = narrow ? tensor->count * sizeof *narrow : tensor->bytes;
    const cl_int status = driver->cl.EnqueueReadBuffer(driver->queue, session->buffers[port->buffer], CL_TRUE, 0, bytes,
                                                       narrow ? narrow : data, 0, NULL, NULL);
    for (size_t i = 0; narrow && i < tensor->count; i++) ((float *)data)[i] = kreg_widen(narrow[i], port->stored);
    free(narrow);
    return kreg_check(session, status, "reading", tensor->name);
}

static int begin(kreg_session *session) {
    if (!session || !session->schedule) return -1; /* the error is still kreg_open's, or kreg_set_sizes's */
    *session->driver.error = 0;
    return 0;
}

static int write_inputs(kreg_session *session, const void *const *inputs) {
    for (size_t i = 0; i < session->model->input_count; i++) {
        if (write_input(session, &session->tensors[i], &session->schedule->ports[i], inputs ? inputs[i] : NULL)) return -1;
    }
    return 0;
}

static int launch_all(kreg_session *session) {
    const struct kreg_plan *plan = session->model->plan;
    for (size_t i = session->schedule->first_launch; i < session->schedule->end_launch; i++) {
        if (!plan->launches[i].once && kreg_launch_on(session, session->driver.queue, i, NULL)) return -1;
    }
    return 0;
}

int kreg_run(kreg_session *session, const void *const *inputs, void *const *outputs) {
    if (begin(session) || write_inputs(session, inputs) || launch_all(session)) return -1;
    const kreg_model *model = session->model;
    const kreg_port *ports = session->schedule->ports + model->input_count;
    for (size_t i = 0; i < model->output_count; i++) {
        if (read_output(session, &kreg_outputs(session)[i], &ports[i], outputs ? outputs[i] : NULL)) return -1;
    }
    if (session->unsaved) kreg_save_programs(session);
    return 0;
}

static int convert(kreg_session *session, const char *entry, cl_mem from, cl_mem to, const kreg_tensor *tensor) {
    kreg_driver *driver = &session->driver;
    cl_int status;
    if (!session->converters && !(session->converters = kreg_from_source(driver, CONVERTERS, ""))) return -1;
    cl_kernel kernel = driver->cl.CreateKernel(session->converters, entry, &status);
    if (!status) status = driver->cl.SetKernelArg(kernel, 0, sizeof from, &from);
    if (!status) status = driver->cl.SetKernelArg(kernel, 1, sizeof to, &to);
    if (!status)
        status = driver->cl.EnqueueNDRangeKernel(driver->queue, kernel, 1, NULL, &tensor->count, NULL, 0, NULL, NULL);
    if (kernel) driver->cl.ReleaseKernel(kernel);
    return kreg_check(session, status, "converting", tensor->name);
}

static int is_buffer_for(const kreg_driver *driver, cl_mem memory, const kreg_tensor *tensor) {
    cl_context context = NULL;
    cl_uint type = 0;
    size_t size = 0;
    if (!memory) return 0;
    driver->cl.GetMemObjectInfo(memory, CL_MEM_CONTEXT, sizeof context, &context, NULL);
    driver->cl.GetMemObjectInfo(memory, CL_MEM_TYPE, sizeof type, &type, NULL);
    driver->cl.GetMemObjectInfo(memory, CL_MEM_SIZE, sizeof size, &size, NULL);
    return context == driver->context && type == CL_MEM_OBJECT_BUFFER && size >= tensor->bytes;
}

/* Queues a copy between the caller's buffer and the model's own, which later layers may reuse. */
static int exchange(kreg_session *session, size_t index, cl_mem theirs) {
    const kreg_tensor *tensor = &session->tensors[index];
    const kreg_port *port = &session->schedule->ports[index];
    const int is_input = index < session->model->input_count;
    kreg_driver *driver = &session->driver;
    if (port->buffer == KREG_NONE || !tensor->count) return 0;
    if (!is_buffer_for(driver, theirs, tensor))
        return kreg_fail(driver, "%s needs a buffer of %zu bytes in the session's context", tensor->name,
                         tensor->bytes);
    cl_mem own = session->buffers[port->buffer], from = is_input ? theirs : own, to = is_input ? own : theirs;
    if (port->stored == tensor->dtype) {
        const cl_int status = driver->cl.EnqueueCopyBuffer(driver->queue, from, to, 0, 0, tensor->bytes, 0, NULL, NULL);
        return kreg_check(session, status, "copying", tensor->name);
    }
    if (port->stored == KREG_FLOAT16) return convert(session, is_input ? "to_half" : "from_half", from, to, tensor);
    return convert(session, is_input ? "to_bfloat" : "from_bfloat", from, to, tensor);
}

int kreg_enqueue(kreg_session *session, const cl_mem *inputs, const cl_mem *outputs) {
    if (begin(session)) return -1;
    const kreg_model *model = session->model;
    for (size_t i = 0; i < model->input_count; i++) {
        if (exchange(session, i, inputs ? inputs[i] : NULL)) return -1;
    }
    if (launch_all(session)) return -1;
    for (size_t i = 0; i < model->output_count; i++) {
        if (exchange(session, model->input_count + i, outputs ? outputs[i] : NULL)) return -1;
    }
    if (session->unsaved && !session->driver.cl.Finish(session->driver.queue)) kreg_save_programs(session);
    return 0;
}

cl_command_queue kreg_queue(const kreg_session *session) { return session ? session->driver.queue : NULL; }

static int time_launch(kreg_session *session, cl_command_queue queue, size_t index, double *microseconds) {
    const kreg_opencl *cl = &session->driver.cl;
    cl_ulong began = 0, ended = 0;
    cl_event event = NULL;
    if (kreg_launch_on(session, queue, index, &event)) return -1;
    if (!event) return 0; /* it has no work at these sizes */
    cl_int status = cl->WaitForEvents(1, &event);
    if (!status) status = cl->GetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof began, &began, NULL);
    if (!status) status = cl->GetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof ended, &ended, NULL);
    cl->ReleaseEvent(event);
    *microseconds += (double)(ended - began) / 1e3;
    return kreg_check(session, status, "timing", session->model->plan->launches[index].entry);
}

int kreg_profile(kreg_session *session, const void *const *inputs, double *microseconds) {
    if (begin(session) || write_inputs(session, inputs)) return -1;
    const kreg_driver *driver = &session->driver;
    const struct kreg_plan *plan = session->model->plan;
    cl_int created;
    if (kreg_check(session, driver->cl.Finish(driver->queue), "writing", "the inputs")) return -1;
    cl_command_queue queue =
        driver->cl.CreateCommandQueue(driver->context, driver->device.id, CL_QUEUE_PROFILING_ENABLE, &created);
    int status = kreg_check(session, created, "creating", "a profiling queue");
    for (size_t i = 0; i < session->model->layer_count; i++) microseconds[i] = 0;
    for (size_t i = session->schedule->first_launch; i < session->schedule->end_launch && !status; i++) {
        if (!plan->launches[i].once) status = time_launch(session, queue, i, &microseconds[plan->launches[i].layer]);
    }
    if (queue) driver->cl.ReleaseCommandQueue(queue);
    return status;
}
