/* Chooses the schedule for a run's sizes, and gives the sizes to its kernels and tensors. */
#include <string.h>

#include "internal.h"

static size_t tensor_count(const kreg_model *model) { return model->input_count + model->output_count; }

static const kreg_tensor *at_maxima(const kreg_model *model, size_t index) {
    return index < model->input_count ? &model->inputs[index] : &model->outputs[index - model->input_count];
}

static void shape_tensors(kreg_session *session) {
    for (size_t i = 0, at = 0; i < tensor_count(session->model); i++) {
        const kreg_tensor *largest = at_maxima(session->model, i);
        kreg_tensor *tensor = memcpy(&session->tensors[i], largest, sizeof *largest);
        tensor->shape = &session->extents[at], tensor->count = 1;
        for (size_t axis = 0; axis < tensor->rank; axis++, at++)
            tensor->count *= session->extents[at] = (size_t)session->numbers[1 + at];
        tensor->bytes = largest->count ? largest->bytes / largest->count * tensor->count : 0;
    }
}

static int pass_numbers(kreg_session *session, size_t index) {
    const kreg_launch *launch = &session->model->plan->launches[index];
    const kreg_opencl *cl = &session->driver.cl;
    cl_kernel kernel = session->kernels[index];
    cl_int status = 0;
    for (cl_uint i = 0; i < launch->argument_count && !status; i++) {
        const kreg_argument *argument = &launch->arguments[i];
        if (argument->passing < KREG_OPEN_INTEGER) continue;
        const int64_t number = session->numbers[argument->number]; /* its low bytes come first */
        const float real = (float)number;
        if (argument->passing == KREG_OPEN_INTEGER) status = cl->SetKernelArg(kernel, i, argument->value[0], &number);
        else if (argument->passing == KREG_OPEN_FLOAT) status = cl->SetKernelArg(kernel, i, sizeof real, &real);
        else status = cl->SetKernelArg(kernel, i, (size_t)number, NULL);
    }
    return kreg_check(session, status, "sizing", session->model->layer_names[launch->layer]);
}

static int use_sizes(kreg_session *session) {
    const kreg_model *model = session->model;
    const kreg_schedule *schedule = model->plan->schedules, *end = schedule + model->plan->schedule_count;
    while (schedule < end && !schedule->evaluate(session->sizes, session->numbers)) schedule++;
    if (schedule == end) {
        kreg_fail(&session->driver, "the export has no schedule for");
        for (size_t i = 0; i < model->size_count; i++)
            kreg_fail(&session->driver, "%s %s=%zu", session->driver.error, model->sizes[i].name,
                      (size_t)session->sizes[i]);
        return -1;
    }
    for (size_t i = schedule->first_launch; i < schedule->end_launch; i++) {
        if (pass_numbers(session, i)) return -1;
    }
    shape_tensors(session);
    session->schedule = schedule;
    return 0;
}

int kreg_start_at_maxima(kreg_session *session) {
    const kreg_model *model = session->model;
    session->sizes = kreg_allocate(session, model->size_count, sizeof(int64_t));
    session->numbers = kreg_allocate(session, model->plan->most_numbers, sizeof(int64_t));
    session->extents = kreg_allocate(session, model->plan->most_numbers, sizeof(size_t));
    session->tensors = kreg_allocate(session, tensor_count(model), sizeof(kreg_tensor));
    if (!(session->sizes && session->numbers && session->extents && session->tensors)) return -1;
    for (size_t i = 0; i < model->size_count; i++) session->sizes[i] = (int64_t)model->sizes[i].maximum;
    return use_sizes(session);
}

int kreg_set_sizes(kreg_session *session, const size_t *sizes) {
    if (!session || !session->ready) return -1; /* the error is still kreg_open's */
    session->schedule = NULL, *session->driver.error = 0;
    for (size_t i = 0; i < session->model->size_count; i++) {
        const kreg_open_size *size = &session->model->sizes[i];
        if (!sizes) return kreg_fail(&session->driver, "the sizes are NULL");
        if (sizes[i] < 1 || sizes[i] > size->maximum)
            return kreg_fail(&session->driver, "%s is %zu; the export takes 1 to %zu", size->name, sizes[i],
                             size->maximum);
        session->sizes[i] = (int64_t)sizes[i];
    }
    return use_sizes(session);
}

const kreg_tensor *kreg_inputs(const kreg_session *session) {
    return session && session->ready ? session->tensors : NULL;
}

const kreg_tensor *kreg_outputs(const kreg_session *session) {
    return session && session->ready ? session->tensors + session->model->input_count : NULL;
}
