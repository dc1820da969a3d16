/* Prints a device's limits as JSON, for `kreg export --target`. */
#include <stdlib.h>

#include "internal.h"
#include "selftest.h"

static void print_text(const char *key, const char *text) {
    printf("  \"%s\": \"", key);
    for (; *text; text++) {
        if (*text == '"' || *text == '\\' || (unsigned char)*text < ' ') printf("\\u%04x", *text);
        else putchar(*text);
    }
    puts("\",");
}

/* Whatever its width; every OpenCL host that kreg supports is little-endian. */
static unsigned long long number(cl_device_id device, cl_device_info what) {
    cl_ulong value = 0;
    clGetDeviceInfo(device, what, sizeof value, &value, NULL);
    return value;
}

int describe_device(const char *wanted) {
    static kreg_session session;
    static char extensions[1 << 14];
    const kreg_device *device = &session.device;
    session.model = tested_model;
    if (kreg_pick_device(&session, wanted)) {
        fprintf(stderr, "selftest: %s\n", session.error);
        return 2;
    }
    clGetDeviceInfo(device->id, CL_DEVICE_EXTENSIONS, sizeof extensions, extensions, NULL);
    puts("{\n  \"format\": 1,");
    print_text("name", device->name);
    print_text("platform", device->platform);
    print_text("driver", device->driver);
    print_text("vendor", device->vendor);
    print_text("kind", device->type & CL_DEVICE_TYPE_GPU ? "gpu" : device->type & CL_DEVICE_TYPE_CPU ? "cpu" : "accelerator");
    print_text("extensions", extensions);
    printf("  \"compute_units\": %llu,\n", number(device->id, CL_DEVICE_MAX_COMPUTE_UNITS));
    printf("  \"max_work_group\": %llu,\n", number(device->id, CL_DEVICE_MAX_WORK_GROUP_SIZE));
    printf("  \"local_memory\": %llu,\n", number(device->id, CL_DEVICE_LOCAL_MEM_SIZE));
    printf("  \"global_memory\": %llu,\n", number(device->id, CL_DEVICE_GLOBAL_MEM_SIZE));
    printf("  \"max_buffer\": %llu,\n", number(device->id, CL_DEVICE_MAX_MEM_ALLOC_SIZE));
    printf("  \"vector_width\": %llu\n}\n", number(device->id, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT));
    return 0;
}
