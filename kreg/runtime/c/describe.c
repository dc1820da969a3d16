/* Prints a driver's answers about a device as JSON. kreg makes its Device from them. */
#include <stdlib.h>
#include <string.h>
#if defined(__arm__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "driver.h"

typedef enum { TEXT, NUMBER, FLAG, SIZES, VERSIONS } answer_kind;

static const struct {
    const char *name;
    cl_uint code;
    answer_kind kind;
    cl_uint bit;
} QUERIES[] = {
#define QUERY(name, code, kind, bit) {#name, code, kind, bit},
#include "queries.h"
#undef QUERY
};

#define VERSION_BYTES 68 /* a cl_name_version: the number, then a name */

static int processor_has(const char *flag) {
    char word[KREG_TEXT];
    int found = 0;
    FILE *file = fopen("/proc/cpuinfo", "r");
    while (file && !found && fscanf(file, "%255s", word) == 1) found = !strcmp(word, flag);
    if (file) fclose(file);
    return found;
}

static const char *processor_arch(void) {
#if defined(__aarch64__) || defined(_M_ARM64)
    return "neon";
#elif defined(__arm__) && defined(__linux__)
    const unsigned long neon = 1 << 12;
    return getauxval(AT_HWCAP) & neon ? "neon" : "";
#else
    return processor_has("avx512f") ? "avx512" : processor_has("avx2") ? "avx2" : "";
#endif
}

static void print_text(FILE *out, const char *name, const char *text, const char *more) {
    fprintf(out, ",\n  \"%s\": \"", name);
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        if (*at == '"' || *at == '\\' || *at < ' ') fprintf(out, "\\u%04x", *at);
        else fputc(*at, out);
    }
    fprintf(out, "%s\"", more);
}

/* Whatever its width; every host that kreg supports is little-endian. */
static unsigned long long number_in(const char *data, size_t size) {
    cl_ulong value = 0;
    memcpy(&value, data, size < sizeof value ? size : sizeof value);
    return value;
}

static void print_list(FILE *out, const char *name, const char *data, size_t size, size_t step, size_t width) {
    fprintf(out, ",\n  \"%s\": [", name);
    for (size_t at = 0; at + step <= size; at += step)
        fprintf(out, "%s%llu", at ? ", " : "", number_in(data + at, width));
    fputc(']', out);
}

static void print_answer(const kreg_driver *driver, cl_device_id id, size_t query, const char *more, FILE *out) {
    const char *name = QUERIES[query].name;
    size_t size = 0;
    if (driver->cl.GetDeviceInfo(id, QUERIES[query].code, 0, NULL, &size)) return;
    char *data = calloc(size + 1, 1);
    if (data && !(size && driver->cl.GetDeviceInfo(id, QUERIES[query].code, size, data, NULL))) {
        const unsigned long long value = number_in(data, size);
        switch (QUERIES[query].kind) {
        case TEXT: print_text(out, name, data, more); break;
        case NUMBER: fprintf(out, ",\n  \"%s\": %llu", name, value); break;
        case FLAG: fprintf(out, ",\n  \"%s\": %s", name, value & QUERIES[query].bit ? "true" : "false"); break;
        case SIZES: print_list(out, name, data, size, sizeof(size_t), sizeof(size_t)); break;
        case VERSIONS: print_list(out, name, data, size, VERSION_BYTES, sizeof(cl_uint)); break;
        }
    }
    free(data);
}

void kreg_describe(const kreg_driver *driver, const kreg_device *device, FILE *out) {
    const int simulated = strstr(device->platform, "Oclgrind") != NULL; /* it claims every type */
    const int is_gpu = !simulated && device->type & CL_DEVICE_TYPE_GPU;
    const int is_cpu = !simulated && !is_gpu && device->type & CL_DEVICE_TYPE_CPU;
    const char *arch = is_cpu ? processor_arch() : "";
    cl_uint width = !strcmp(arch, "avx512") ? 16 : !strcmp(arch, "avx2") ? 8 : *arch ? 4 : 0;
    if (!width) driver->cl.GetDeviceInfo(device->id, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT, sizeof width, &width, NULL);
    fputs("{\n  \"format\": 1", out);
    print_text(out, "name", device->name, "");
    print_text(out, "platform", device->platform, "");
    print_text(out, "driver", device->driver, "");
    print_text(out, "kind", is_gpu ? "gpu" : is_cpu ? "cpu" : "accelerator", "");
    print_text(out, "arch", arch, "");
    fprintf(out, ",\n  \"vector_width\": %u", width ? (unsigned)width : 1);
    for (size_t i = 0; i < sizeof QUERIES / sizeof *QUERIES; i++) {
        const int vnni =
            !strcmp(QUERIES[i].name, "extensions") && width == 16 && is_cpu && processor_has("avx512_vnni");
        print_answer(driver, device->id, i, vnni ? " cpu_avx512_vnni" : "", out);
    }
    fputs("\n}\n", out);
}
