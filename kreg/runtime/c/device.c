/* Lists the devices, and opens one. */
#include <ctype.h>

#include "driver.h"

#define MOST_PLATFORMS 16
#define EVERY_TYPE 0xffffffffu

/* Leaves single spaces between words, as kreg does in a device's name. */
static void tidy(char *text) {
    char *end = text;
    for (const char *at = text; *at; at++) {
        if (!isspace((unsigned char)*at)) *end++ = *at;
        else if (end > text && at[1] && !isspace((unsigned char)at[1])) *end++ = ' ';
    }
    *end = 0;
}

kreg_device kreg_identify(const kreg_driver *driver, cl_device_id id) {
    const kreg_opencl *cl = &driver->cl;
    kreg_device device = {.id = id};
    cl_platform_id platform = NULL;
    char release[KREG_TEXT] = "", version[KREG_TEXT] = "";
    cl->GetDeviceInfo(id, CL_DEVICE_PLATFORM, sizeof platform, &platform, NULL);
    cl->GetDeviceInfo(id, CL_DEVICE_TYPE, sizeof device.type, &device.type, NULL);
    cl->GetDeviceInfo(id, CL_DEVICE_NAME, KREG_TEXT, device.name, NULL);
    cl->GetDeviceInfo(id, CL_DRIVER_VERSION, KREG_TEXT, release, NULL);
    cl->GetPlatformInfo(platform, CL_PLATFORM_NAME, KREG_TEXT, device.platform, NULL);
    cl->GetPlatformInfo(platform, CL_PLATFORM_VERSION, KREG_TEXT, version, NULL);
    snprintf(device.driver, sizeof device.driver, "%s / %s", release, version);
    tidy(device.name);
    tidy(device.platform);
    return device;
}

size_t kreg_list_devices(const kreg_driver *driver, kreg_device devices[KREG_MOST_DEVICES]) {
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint platform_count = 0;
    size_t found = 0;
    if (driver->cl.GetPlatformIDs(MOST_PLATFORMS, platforms, &platform_count)) return 0;
    for (cl_uint p = 0; p < platform_count && p < MOST_PLATFORMS; p++) {
        cl_device_id ids[KREG_MOST_DEVICES];
        cl_uint count = 0;
        if (driver->cl.GetDeviceIDs(platforms[p], EVERY_TYPE, KREG_MOST_DEVICES, ids, &count)) continue;
        for (cl_uint d = 0; d < count && found < KREG_MOST_DEVICES; d++)
            devices[found++] = kreg_identify(driver, ids[d]);
    }
    return found;
}

int kreg_start(kreg_driver *driver) {
    cl_int status = 0;
    if (!driver->context) driver->context = driver->cl.CreateContext(NULL, 1, &driver->device.id, NULL, NULL, &status);
    if (!status && !driver->queue)
        driver->queue = driver->cl.CreateCommandQueue(driver->context, driver->device.id, 0, &status);
    return status ? kreg_fail(driver, "opening %s: OpenCL error %d", driver->device.name, (int)status) : 0;
}

void kreg_stop(kreg_driver *driver) {
    if (driver->queue) driver->cl.ReleaseCommandQueue(driver->queue);
    if (driver->context) driver->cl.ReleaseContext(driver->context);
}

cl_mem kreg_create_image(const kreg_driver *driver, cl_uint type, size_t width, size_t height, cl_mem buffer,
                         cl_int *status) {
    const cl_image_format format = {CL_RGBA, type};
    const cl_image_desc shape = {.type = buffer ? CL_MEM_OBJECT_IMAGE1D_BUFFER : CL_MEM_OBJECT_IMAGE2D,
                                 .width = width, .height = buffer ? 0 : height, .buffer = buffer};
    return driver->cl.CreateImage(driver->context, CL_MEM_READ_WRITE, &format, &shape, NULL, status);
}
