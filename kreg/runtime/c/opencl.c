/* Finds an OpenCL library, and its functions. */
#include <stdlib.h>
#include <string.h>
#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#include "driver.h"

#if UINTPTR_MAX > 0xffffffffu
#define LIB "lib64"
#else
#define LIB "lib"
#endif

static const char *const USUAL_LIBRARIES[] = {
#if defined(_WIN32)
    "OpenCL.dll",
#elif defined(__APPLE__)
    "/System/Library/Frameworks/OpenCL.framework/OpenCL",
#else
    "libOpenCL.so.1", "libOpenCL.so", "libOpenCL-pixel.so", "libOpenCL-car.so",
    "libGLES_mali.so", "libmali.so.1", "libmali.so", "libMali.so", "libPVROCL.so.1", "libPVROCL.so",
    "/vendor/" LIB "/libOpenCL.so", "/system/vendor/" LIB "/libOpenCL.so", "/system/" LIB "/libOpenCL.so",
    "/vendor/" LIB "/libOpenCL-pixel.so", "/vendor/" LIB "/egl/libGLES_mali.so",
    "/system/vendor/" LIB "/egl/libGLES_mali.so", "/vendor/" LIB "/libPVROCL.so",
#endif
    NULL,
};

/* A NULL name stands for the program itself. A library is never closed: drivers leave threads running. */
static void *open_library(const char *name) {
#ifdef _WIN32
    return name ? LoadLibraryA(name) : GetModuleHandleA("OpenCL.dll");
#else
    return dlopen(name, RTLD_LAZY | RTLD_LOCAL);
#endif
}

/* Stores into a function pointer, which C99 cannot convert an address to. Returns whether there is such a symbol. */
static int find_symbol(void *library, const char *name, void *pointer) {
#ifdef _WIN32
    FARPROC address = GetProcAddress(library, name);
#else
    void *address = dlsym(library, name);
#endif
    memcpy(pointer, &address, sizeof address);
    return address != NULL;
}

/* Returns why the library is of no use, or NULL. */
static const char *try_library(kreg_opencl *cl, const char *name) {
    void (*enable)(void);
    void *(*look_up)(const char *) = NULL;
    void *library = open_library(name), *address;
    cl_uint platforms = 0;
    if (!library) return "cannot be loaded";
    /* A Pixel's library must be switched on, and hands out its functions itself. */
    if (find_symbol(library, "enableOpenCL", &enable)) {
        enable();
        find_symbol(library, "loadOpenCLPointer", &look_up);
    }
#define KREG_FIND(result, function, parameters)                                                   \
    if (look_up && (address = look_up("cl" #function))) memcpy(&cl->function, &address, sizeof address); \
    else if (!find_symbol(library, "cl" #function, &cl->function)) return "has no cl" #function;
    KREG_FUNCTIONS(KREG_FIND)
#undef KREG_FIND
    return cl->GetPlatformIDs(0, NULL, &platforms) || !platforms ? "lists no platform" : NULL;
}

int kreg_load_opencl(kreg_driver *driver, int linked) {
    const char *chosen = getenv("KREG_OPENCL"), *cause;
    char tried[KREG_PATH] = "";
    if (chosen && *chosen) {
        if (!(cause = try_library(&driver->cl, chosen))) return 0;
        snprintf(tried, sizeof tried, " (KREG_OPENCL: %s %s)", chosen, cause);
    }
    if (linked && !try_library(&driver->cl, NULL)) return 0;
    for (const char *const *name = USUAL_LIBRARIES; *name; name++) {
        if (!(cause = try_library(&driver->cl, *name))) return 0;
        if (!*tried && strcmp(cause, "cannot be loaded")) snprintf(tried, sizeof tried, " (%s %s)", *name, cause);
    }
    return kreg_fail(driver, "there is no OpenCL device%s; install a driver, or name its library in KREG_OPENCL",
                     tried);
}
