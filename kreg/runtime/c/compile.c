/* Builds a program from source or from a binary. */
#include <stdlib.h>
#include <string.h>

#include "driver.h"

static cl_program built_or_log(kreg_driver *driver, cl_program program, cl_int status, const char *options) {
    const kreg_opencl *cl = &driver->cl;
    size_t size = 0;
    if (!status && !(status = cl->BuildProgram(program, 1, &driver->device.id, options, NULL, NULL))) return program;
    if (program) cl->GetProgramBuildInfo(program, driver->device.id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = calloc(size + 1, 1);
    if (log && size) cl->GetProgramBuildInfo(program, driver->device.id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    if (log && *log) kreg_fail(driver, "%s", log);
    else kreg_fail(driver, "OpenCL error %d", (int)status);
    free(log);
    if (program) cl->ReleaseProgram(program);
    return NULL;
}

cl_program kreg_from_source(kreg_driver *driver, const char *source, const char *options) {
    cl_int status;
    cl_program program = driver->cl.CreateProgramWithSource(driver->context, 1, &source, NULL, &status);
    return built_or_log(driver, program, status, options);
}

cl_program kreg_from_binary(kreg_driver *driver, kreg_bytes binary, const char *options) {
    const unsigned char *data = binary.data;
    cl_int status;
    cl_program program =
        driver->cl.CreateProgramWithBinary(driver->context, 1, &driver->device.id, &binary.size, &data, NULL, &status);
    return built_or_log(driver, program, status, options);
}

/* A caller's context may have several devices, and the program was built for only one of them. */
kreg_bytes kreg_binary_of(const kreg_driver *driver, cl_program program) {
    size_t sizes[KREG_MOST_DEVICES] = {0}, listed = 0, own = 0;
    unsigned char *binaries[KREG_MOST_DEVICES] = {NULL};
    const kreg_bytes none = {NULL, 0};
    if (driver->cl.GetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof sizes, sizes, &listed)) return none;
    const size_t count = listed / sizeof *sizes;
    while (own < count && !sizes[own]) own++;
    if (own == count || !(binaries[own] = malloc(sizes[own]))) return none;
    if (!driver->cl.GetProgramInfo(program, CL_PROGRAM_BINARIES, count * sizeof *binaries, binaries, NULL))
        return (kreg_bytes){binaries[own], sizes[own]};
    free(binaries[own]);
    return none;
}

/* Frees `binary`. The result's `data` is NULL if `old` does not occur. */
static kreg_bytes replace(kreg_bytes binary, const char *old, const char *with) {
    const size_t old_size = strlen(old), new_size = strlen(with);
    kreg_bytes result = {NULL, 0};
    size_t found = 0;
    for (size_t at = 0; old_size && at + old_size <= binary.size; at++)
        found += !memcmp(binary.data + at, old, old_size);
    if (found) result.data = malloc(binary.size + found * new_size);
    for (size_t at = 0; result.data && at < binary.size;) {
        if (at + old_size <= binary.size && !memcmp(binary.data + at, old, old_size)) {
            memcpy(result.data + result.size, with, new_size);
            result.size += new_size;
            at += old_size;
        } else {
            result.data[result.size++] = binary.data[at++];
        }
    }
    free(binary.data);
    return result;
}

cl_program kreg_rewritten(kreg_driver *driver, cl_program built, const char *const *rewrites, const char *options) {
    kreg_bytes binary = kreg_binary_of(driver, built);
    driver->cl.ReleaseProgram(built);
    for (const char *const *pair = rewrites; *pair; pair += 2) {
        if (binary.data) binary = replace(binary, pair[0], pair[1]);
        if (!binary.data) {
            kreg_fail(driver, "its binary has no \"%s\" to rewrite", pair[0]);
            return NULL;
        }
    }
    cl_program program = kreg_from_binary(driver, binary, options);
    free(binary.data);
    return program;
}
