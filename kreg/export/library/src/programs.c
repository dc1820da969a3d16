/* Builds the programs: from the cache where it has a sound binary, and else from source. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "internal.h"

/* The cache is this mark, then an entry and its binary for each program. One with another mark is replaced. */
static const char MARK[8] = {'k', 'r', 'e', 'g', 'b', 'i', 'n', '1'};

typedef struct {
    uint64_t key; /* of the source, options, rewrites, device and driver */
    uint32_t size, checksum;
} cache_entry;

/* FNV-1a, with the terminating zero. */
static uint64_t mix(uint64_t hash, const char *text) {
    do hash = (hash ^ (unsigned char)*text) * 0x100000001b3u;
    while (*text++);
    return hash;
}

static uint64_t key_of(const kreg_device *device, const kreg_program *program, const char *source) {
    uint64_t key = mix(mix(mix(0xcbf29ce484222325u, device->name), device->platform), device->driver);
    for (const char *const *text = program->rewrites; *text; text++) key = mix(key, *text);
    return mix(mix(key, program->options), source);
}

/* Drivers crash on damaged binaries, so one that fails its checksum never reaches them. */
static kreg_bytes find_binary(kreg_bytes cache, uint64_t key) {
    cache_entry entry;
    const kreg_bytes none = {NULL, 0};
    if (cache.size < sizeof MARK || memcmp(cache.data, MARK, sizeof MARK)) return none;
    for (size_t at = sizeof MARK; cache.size - at >= sizeof entry; at += entry.size) {
        memcpy(&entry, cache.data + at, sizeof entry);
        at += sizeof entry;
        if (entry.size > cache.size - at) break;
        if (entry.key == key && entry.size && kreg_checksum(cache.data + at, entry.size) == entry.checksum)
            return (kreg_bytes){cache.data + at, entry.size};
    }
    return none;
}

static kreg_bytes binary_of(cl_program handle) {
    kreg_bytes binary = {NULL, 0};
    if (clGetProgramInfo(handle, CL_PROGRAM_BINARY_SIZES, sizeof binary.size, &binary.size, NULL)) return binary;
    binary.data = binary.size ? malloc(binary.size) : NULL;
    if (binary.data && clGetProgramInfo(handle, CL_PROGRAM_BINARIES, sizeof binary.data, &binary.data, NULL)) {
        free(binary.data);
        binary.data = NULL;
    }
    return binary;
}

static cl_program from_binary(kreg_session *session, const kreg_program *program, kreg_bytes binary) {
    const unsigned char *data = binary.data;
    if (!data) return NULL;
    cl_program handle =
        clCreateProgramWithBinary(session->context, 1, &session->device.id, &binary.size, &data, NULL, NULL);
    if (!handle || !clBuildProgram(handle, 1, &session->device.id, program->options, NULL, NULL)) return handle;
    clReleaseProgram(handle);
    return NULL;
}

/* Frees `binary`. The result's `data` is NULL if `old` does not occur. */
static kreg_bytes replace(kreg_bytes binary, const char *old, const char *with) {
    const size_t old_size = strlen(old), new_size = strlen(with);
    kreg_bytes result = {NULL, 0};
    size_t found = 0;
    for (size_t at = 0; old_size && at + old_size <= binary.size; at++) found += !memcmp(binary.data + at, old, old_size);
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

static cl_program rewritten(kreg_session *session, const kreg_program *program, cl_program built) {
    kreg_bytes binary = binary_of(built);
    clReleaseProgram(built);
    for (const char *const *pair = program->rewrites; *pair; pair += 2) {
        if (binary.data) binary = replace(binary, pair[0], pair[1]);
        if (!binary.data) {
            kreg_fail(session, "%s: this driver's binary has no \"%s\" to rewrite", program->file, pair[0]);
            return NULL;
        }
    }
    cl_program handle = from_binary(session, program, binary);
    if (!handle) kreg_fail(session, "%s: the driver refuses the rewritten binary", program->file);
    free(binary.data);
    return handle;
}

static cl_program from_source(kreg_session *session, const kreg_program *program, const char *source) {
    cl_int status;
    size_t size = 0;
    cl_program handle = clCreateProgramWithSource(session->context, 1, &source, NULL, &status);
    if (kreg_check(session, status, "reading", program->file)) return NULL;
    if (!clBuildProgram(handle, 1, &session->device.id, program->options, NULL, NULL))
        return *program->rewrites ? rewritten(session, program, handle) : handle;
    clGetProgramBuildInfo(handle, session->device.id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = calloc(size + 1, 1);
    if (log) clGetProgramBuildInfo(handle, session->device.id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    kreg_fail(session, "%s, exported for %s, does not build on %s:\n%s", program->file, session->model->device,
              session->device.name, log ? log : "");
    free(log);
    clReleaseProgram(handle);
    return NULL;
}

static int build(kreg_session *session, size_t index, kreg_bytes cache) {
    const kreg_program *program = &session->model->plan->programs[index];
    FILE *file = kreg_open_data(session, program->file);
    if (!file) return -1;
    char *source = (char *)kreg_read_all(file).data;
    if (!source) return kreg_fail(session, "%s/%s: cannot be read", session->data, program->file);
    session->keys[index] = key_of(&session->device, program, source);
    session->programs[index] = from_binary(session, program, find_binary(cache, session->keys[index]));
    if (session->programs[index]) {
        session->cached++;
    } else {
        session->programs[index] = from_source(session, program, source);
        session->compiled++;
        session->unsaved = *session->cache != 0;
    }
    free(source);
    return session->programs[index] ? 0 : -1;
}

int kreg_build_programs(kreg_session *session) {
    const kreg_bytes cache = kreg_read_all(*session->cache ? fopen(session->cache, "rb") : NULL);
    int status = 0;
    for (size_t i = 0; i < session->model->plan->program_count && !status; i++) status = build(session, i, cache);
    free(cache.data);
    return status;
}

/* Call after the first run, when some drivers finish compiling. A cache that cannot be written is no error. */
void kreg_save_programs(kreg_session *session) {
    char partial[KREG_PATH + 64];
    session->unsaved = 0;
    snprintf(partial, sizeof partial, "%s.%p.%lx.part", session->cache, (void *)session, (unsigned long)clock());
    FILE *file = fopen(partial, "wb");
    if (!file) return;
    fwrite(MARK, sizeof MARK, 1, file);
    for (size_t i = 0; i < session->model->plan->program_count; i++) {
        const kreg_bytes binary = binary_of(session->programs[i]);
        if (!binary.data) continue;
        const cache_entry entry = {session->keys[i], (uint32_t)binary.size, kreg_checksum(binary.data, binary.size)};
        fwrite(&entry, sizeof entry, 1, file);
        fwrite(binary.data, 1, binary.size, file);
        free(binary.data);
    }
    const int spoiled = ferror(file);
#ifdef _WIN32
    remove(session->cache); /* rename does not replace there */
#endif
    if (fclose(file) || spoiled || rename(partial, session->cache)) remove(partial);
}
