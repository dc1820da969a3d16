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

static cl_program from_source(kreg_session *session, const kreg_program *program, const char *source) {
    kreg_driver *driver = &session->driver;
    cl_program built = kreg_from_source(driver, source, program->options);
    if (!built)
        kreg_fail(driver, "%s, exported for %s, does not build on %s:\n%s", program->file, session->model->device,
                  driver->device.name, driver->error);
    else if (*program->rewrites && !(built = kreg_rewritten(driver, built, program->rewrites, program->options)))
        kreg_fail(driver, "%s: this driver does not take the rewritten binary: %s", program->file, driver->error);
    return built;
}

static int build(kreg_session *session, size_t index, kreg_bytes cache) {
    const kreg_program *program = &session->model->plan->programs[index];
    FILE *file = kreg_open_data(session, program->file);
    if (!file) return -1;
    char *source = (char *)kreg_read_all(file).data;
    if (!source) return kreg_fail(&session->driver, "%s/%s: cannot be read", session->data, program->file);
    session->keys[index] = key_of(&session->driver.device, program, source);
    const kreg_bytes binary = find_binary(cache, session->keys[index]);
    session->programs[index] = binary.data ? kreg_from_binary(&session->driver, binary, program->options) : NULL;
    *session->driver.error = 0;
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
        const kreg_bytes binary = kreg_binary_of(&session->driver, session->programs[i]);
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
