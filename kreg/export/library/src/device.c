/* Chooses the OpenCL device. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

#define MOST 16 /* platforms, and devices on each */

/* Leaves single spaces between words, as kreg does in a device's name. */
static void tidy(char *text) {
    char *end = text;
    for (const char *at = text; *at; at++) {
        if (!isspace((unsigned char)*at)) *end++ = *at;
        else if (end > text && at[1] && !isspace((unsigned char)at[1])) *end++ = ' ';
    }
    *end = 0;
}

static kreg_device describe(cl_platform_id platform, cl_device_id id) {
    kreg_device device = {.id = id};
    char driver[KREG_TEXT] = "", version[KREG_TEXT] = "";
    clGetDeviceInfo(id, CL_DEVICE_TYPE, sizeof device.type, &device.type, NULL);
    clGetDeviceInfo(id, CL_DEVICE_NAME, KREG_TEXT, device.name, NULL);
    clGetDeviceInfo(id, CL_DEVICE_VENDOR, KREG_TEXT, device.vendor, NULL);
    clGetDeviceInfo(id, CL_DRIVER_VERSION, KREG_TEXT, driver, NULL);
    clGetPlatformInfo(platform, CL_PLATFORM_NAME, KREG_TEXT, device.platform, NULL);
    clGetPlatformInfo(platform, CL_PLATFORM_VERSION, KREG_TEXT, version, NULL);
    snprintf(device.driver, sizeof device.driver, "%s / %s", driver, version);
    tidy(device.name);
    tidy(device.platform);
    return device;
}

static int contains(const char *text, const char *part) {
    for (; *text; text++) {
        size_t i = 0;
        while (part[i] && tolower((unsigned char)text[i]) == tolower((unsigned char)part[i])) i++;
        if (!part[i]) return 1;
    }
    return 0;
}

/* Higher is better, and 0 rules the device out. */
static int merit(const kreg_model *model, const kreg_device *device, const char *wanted) {
    const int same_platform = !strcmp(device->platform, model->platform);
    int named = 1;
    if (wanted && *wanted) {
        /* PoCL's devices carry their processor's maker in their names, so a platform's name counts for more. */
        const int is_pocl = contains("pocl", wanted) && contains(device->platform, "Portable Computing Language");
        named = contains(device->platform, wanted) || is_pocl ? 2 : contains(device->name, wanted);
    }
    if (!named) return 0;
    return 8 * named + 4 * (same_platform && !strcmp(device->name, model->device)) + 2 * same_platform +
           (device->type == CL_DEVICE_TYPE_GPU);
}

int kreg_pick_device(kreg_session *session, const char *wanted) {
    cl_platform_id platforms[MOST];
    cl_uint platform_count = 0;
    char listing[1024] = "";
    int best = 0;
    if (!wanted) wanted = getenv("KREG_DEVICE");
    if (clGetPlatformIDs(MOST, platforms, &platform_count) != CL_SUCCESS) platform_count = 0;
    for (cl_uint p = 0; p < platform_count && p < MOST; p++) {
        cl_device_id ids[MOST];
        cl_uint count = 0;
        if (clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, MOST, ids, &count) != CL_SUCCESS) continue;
        for (cl_uint d = 0; d < count && d < MOST; d++) {
            const kreg_device device = describe(platforms[p], ids[d]);
            const int score = merit(session->model, &device, wanted);
            const size_t used = strlen(listing);
            snprintf(listing + used, sizeof listing - used, "%s%s (%s)", used ? ", " : "", device.name, device.platform);
            if (score > best) {
                best = score;
                session->device = device;
            }
        }
    }
    if (best) return 0;
    if (!*listing) return kreg_fail(session, "there is no OpenCL device; install a driver");
    return kreg_fail(session, "no OpenCL device matches \"%s\"; there are: %s", wanted, listing);
}
