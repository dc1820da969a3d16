/* The commands that build and launch. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "agent.h"

#define MOST_TEXTS 64

/* The store's name for a key from kreg. */
static kreg_bytes claim_binary(const char *key) {
    char name[KREG_TEXT];
    if (!*key || strlen(key) > 64 || key[strspn(key, "0123456789abcdef")]) bad_frame("a key is not hexadecimal");
    snprintf(name, sizeof name, "binary-%s", key);
    return store_claim(name);
}

int do_BUILD(const request *given) {
    const char *texts[MOST_TEXTS + 1] = {NULL};
    size_t count = 0;
    for (size_t at = 0; at < given->size; at += strlen(texts[count++]) + 1) {
        if (count == MOST_TEXTS) bad_frame("a program has too many rewrites");
        texts[count] = (const char *)given->data + at;
    }
    if (count < 3 || count % 2 == 0) bad_frame("a program has a part missing");
    const char *options = texts[1], *source = texts[2], *const *rewrites = texts + 3;
    const kreg_bytes binary = claim_binary(texts[0]);
    store_abandon();
    cl_program program = binary.data ? kreg_from_binary(&driver, binary, options) : NULL;
    const unsigned char compiled = !program;
    free(binary.data);
    if (compiled && !(program = kreg_from_source(&driver, source, options))) return FAILED;
    if (compiled && *rewrites && !(program = kreg_rewritten(&driver, program, rewrites, options)))
        return REWRITE_FAILED;
    assign(given->numbers[0], PROGRAM, program, 0);
    answer(&compiled, 1);
    return 0;
}

int do_SAVE(const request *given) {
    cl_program program = object_of(given->numbers[0], PROGRAM);
    if (!program) return FAILED;
    const kreg_bytes binary = kreg_binary_of(&driver, program);
    free(claim_binary((const char *)given->data).data);
    if (binary.data) store_put(binary);
    store_abandon();
    free(binary.data);
    return 0;
}

int do_KERNEL(const request *given) {
    cl_program program = object_of(given->numbers[1], PROGRAM);
    cl_uint count = 0;
    cl_int status;
    if (!program) return FAILED;
    cl_kernel kernel = driver.cl.CreateKernel(program, (const char *)given->data, &status);
    if (status) {
        driver.cl.GetProgramInfo(program, CL_PROGRAM_KERNEL_NAMES, sizeof driver.error, driver.error, NULL);
        return NO_SUCH_KERNEL;
    }
    assign(given->numbers[0], KERNEL, kernel, 0);
    driver.cl.GetKernelInfo(kernel, CL_KERNEL_NUM_ARGS, sizeof count, &count, NULL);
    return count == given->numbers[2] ? 0 : (kreg_fail(&driver, "%u", (unsigned)count), MISCOUNTED);
}

int do_ARGUMENT(const request *given) {
    cl_kernel kernel = object_of(given->numbers[0], KERNEL);
    const cl_uint index = (cl_uint)given->numbers[1];
    if (!kernel) return FAILED;
    if (given->size) return driver.cl.SetKernelArg(kernel, index, given->size, given->data);
    if (!given->numbers[2]) return driver.cl.SetKernelArg(kernel, index, (size_t)given->numbers[3], NULL);
    cl_mem memory = object_of(given->numbers[2], MEMORY);
    return memory ? driver.cl.SetKernelArg(kernel, index, sizeof memory, &memory) : FAILED;
}

int do_DEMANDS(const request *given) {
    cl_kernel kernel = object_of(given->numbers[0], KERNEL);
    uint64_t demands[2] = {0, 0};
    if (!kernel) return FAILED;
    driver.cl.GetKernelWorkGroupInfo(kernel, driver.device.id, CL_KERNEL_LOCAL_MEM_SIZE, sizeof(cl_ulong), demands,
                                     NULL);
    driver.cl.GetKernelWorkGroupInfo(kernel, driver.device.id, CL_KERNEL_WORK_GROUP_SIZE, sizeof(size_t), demands + 1,
                                     NULL);
    answer(demands, sizeof demands);
    return 0;
}

static int launch(const request *given, cl_event *event) {
    cl_kernel kernel = object_of(given->numbers[0], KERNEL);
    size_t items[3], local[3];
    if (given->numbers[1] < 1 || given->numbers[1] > 3) bad_frame("a launch has one to three dimensions");
    if (!kernel) return FAILED;
    for (int i = 0; i < 3; i++) items[i] = (size_t)given->numbers[2 + i], local[i] = (size_t)given->numbers[5 + i];
    return driver.cl.EnqueueNDRangeKernel(driver.queue, kernel, (cl_uint)given->numbers[1], NULL, items,
                                          local[0] ? local : NULL, 0, NULL, event);
}

int do_LAUNCH(const request *given) { return launch(given, NULL); }

/* PoCL finishes compiling a kernel between its launch and its start. */
static void await_start(cl_event event) {
    const struct timespec moment = {0, 200000};
    cl_int stage;
    driver.cl.Flush(driver.queue);
    while (!driver.cl.GetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof stage, &stage, NULL) &&
           stage > CL_RUNNING)
        nanosleep(&moment, NULL);
}

int do_RUN(const request *given) {
    cl_event event;
    int status = launch(given, &event);
    if (status) return status;
    if (given->numbers[9]) await_start(event);
    allow(given->numbers[8]);
    const uint64_t began = nanoseconds();
    status = driver.cl.WaitForEvents(1, &event);
    const uint64_t taken = nanoseconds() - began;
    driver.cl.ReleaseEvent(event);
    if (status) return kreg_fail(&driver, "waiting for it gave OpenCL error %d", status), FAILED;
    answer(&taken, sizeof taken);
    return 0;
}

int do_FLUSH(const request *given) { return (void)given, driver.cl.Flush(driver.queue); }

int do_FINISH(const request *given) { return (void)given, driver.cl.Finish(driver.queue); }
