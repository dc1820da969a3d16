/* Chooses the OpenCL device, or takes the caller's. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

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

int kreg_pick_device(kreg_driver *driver, const kreg_model *model, const char *wanted) {
    kreg_device devices[KREG_MOST_DEVICES];
    char listing[KREG_PATH] = "";
    int best = 0;
    if (kreg_load_opencl(driver, 0)) return -1;
    if (!wanted) wanted = getenv("KREG_DEVICE");
    const size_t count = kreg_list_devices(driver, devices);
    for (const kreg_device *device = devices; device < devices + count; device++) {
        const int score = merit(model, device, wanted);
        const size_t used = strlen(listing);
        snprintf(listing + used, sizeof listing - used, "%s%s (%s)", used ? ", " : "", device->name, device->platform);
        if (score > best) best = score, driver->device = *device;
    }
    if (best) return 0;
    if (!count) return kreg_fail(driver, "there is no OpenCL device; install a driver");
    return kreg_fail(driver, "no OpenCL device matches \"%s\"; there are: %s", wanted, listing);
}

int kreg_adopt(kreg_driver *driver, cl_context context, cl_command_queue queue) {
    const kreg_opencl *cl = &driver->cl;
    cl_device_id ids[KREG_MOST_DEVICES] = {NULL};
    cl_context owner = context;
    cl_ulong properties = 0;
    if (kreg_load_opencl(driver, 1)) return -1;
    if (queue) {
        cl->GetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof owner, &owner, NULL);
        cl->GetCommandQueueInfo(queue, CL_QUEUE_DEVICE, sizeof *ids, ids, NULL);
        cl->GetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof properties, &properties, NULL);
    } else {
        cl->GetContextInfo(context, CL_CONTEXT_DEVICES, sizeof ids, ids, NULL);
    }
    if (!*ids)
        return kreg_fail(driver, "the driver does not know that context or queue; name its library in KREG_OPENCL");
    if (context && context != owner) return kreg_fail(driver, "the queue belongs to another context");
    if (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) return kreg_fail(driver, "the queue must be in order");
    driver->device = kreg_identify(driver, *ids);
    cl->RetainContext(driver->context = owner);
    if (queue) cl->RetainCommandQueue(driver->queue = queue);
    return 0;
}
