/* The part of OpenCL 1.2 that kreg calls. It is declared here and found at run time, so building needs no SDK. */
#ifndef KREG_OPENCL_H
#define KREG_OPENCL_H

#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
#define KREG_CALL __stdcall
#else
#define KREG_CALL
#endif

typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef uint64_t cl_ulong;
typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;
typedef struct _cl_event *cl_event;

typedef struct {
    size_t origin, size;
} cl_buffer_region;

typedef struct {
    cl_uint order, type;
} cl_image_format;

typedef struct {
    cl_uint type;
    size_t width, height, depth, array_size, row_pitch, slice_pitch;
    cl_uint mip_levels, samples;
    cl_mem buffer;
} cl_image_desc;

enum {
    CL_OUT_OF_RESOURCES = -5, CL_INVALID_WORK_GROUP_SIZE = -54, CL_INVALID_WORK_ITEM_SIZE = -55,
    CL_INVALID_IMAGE_SIZE = -40, CL_INVALID_BUFFER_SIZE = -61,

    CL_TRUE = 1, CL_RUNNING = 1,
    CL_DEVICE_TYPE_CPU = 2, CL_DEVICE_TYPE_GPU = 4,
    CL_MEM_READ_WRITE = 1, CL_MEM_USE_HOST_PTR = 8,
    CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE = 1, CL_QUEUE_PROFILING_ENABLE = 2,

    CL_PLATFORM_VERSION = 0x0901, CL_PLATFORM_NAME = 0x0902,
    CL_DEVICE_TYPE = 0x1000, CL_DEVICE_NAME = 0x102B, CL_DRIVER_VERSION = 0x102D, CL_DEVICE_PLATFORM = 0x1031,
    CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT = 0x103A,
    CL_CONTEXT_DEVICES = 0x1081,
    CL_QUEUE_CONTEXT = 0x1090, CL_QUEUE_DEVICE = 0x1091, CL_QUEUE_PROPERTIES = 0x1093,
    CL_RGBA = 0x10B5,
    CL_MEM_OBJECT_BUFFER = 0x10F0, CL_MEM_OBJECT_IMAGE2D = 0x10F1, CL_MEM_OBJECT_IMAGE1D_BUFFER = 0x10F6,
    CL_MEM_TYPE = 0x1100, CL_MEM_SIZE = 0x1102, CL_MEM_CONTEXT = 0x1106, CL_IMAGE_ELEMENT_SIZE = 0x1111,
    CL_PROGRAM_BINARY_SIZES = 0x1165, CL_PROGRAM_BINARIES = 0x1166, CL_PROGRAM_KERNEL_NAMES = 0x1168,
    CL_PROGRAM_BUILD_LOG = 0x1183,
    CL_KERNEL_NUM_ARGS = 0x1191, CL_KERNEL_WORK_GROUP_SIZE = 0x11B0, CL_KERNEL_LOCAL_MEM_SIZE = 0x11B2,
    CL_EVENT_COMMAND_EXECUTION_STATUS = 0x11D3,
    CL_BUFFER_CREATE_TYPE_REGION = 0x1220,
    CL_PROFILING_COMMAND_START = 0x1282, CL_PROFILING_COMMAND_END = 0x1283
};

#define KREG_INFO cl_uint, size_t, void *, size_t *
#define KREG_EVENTS cl_uint, const cl_event *, cl_event *
#define KREG_PIXELS const size_t *, const size_t *, size_t, size_t

/* F(result, name without its "cl", parameters) */
#define KREG_FUNCTIONS(F)                                                                                             \
    F(cl_int, GetPlatformIDs, (cl_uint, cl_platform_id *, cl_uint *))                                                 \
    F(cl_int, GetPlatformInfo, (cl_platform_id, KREG_INFO))                                                           \
    F(cl_int, GetDeviceIDs, (cl_platform_id, cl_ulong, cl_uint, cl_device_id *, cl_uint *))                           \
    F(cl_int, GetDeviceInfo, (cl_device_id, KREG_INFO))                                                               \
    F(cl_context, CreateContext, (const intptr_t *, cl_uint, const cl_device_id *, void *, void *, cl_int *))         \
    F(cl_int, GetContextInfo, (cl_context, KREG_INFO))                                                                \
    F(cl_int, RetainContext, (cl_context))                                                                            \
    F(cl_int, ReleaseContext, (cl_context))                                                                           \
    F(cl_command_queue, CreateCommandQueue, (cl_context, cl_device_id, cl_ulong, cl_int *))                           \
    F(cl_int, GetCommandQueueInfo, (cl_command_queue, KREG_INFO))                                                     \
    F(cl_int, RetainCommandQueue, (cl_command_queue))                                                                 \
    F(cl_int, ReleaseCommandQueue, (cl_command_queue))                                                                \
    F(cl_int, Flush, (cl_command_queue))                                                                              \
    F(cl_int, Finish, (cl_command_queue))                                                                             \
    F(cl_mem, CreateBuffer, (cl_context, cl_ulong, size_t, void *, cl_int *))                                         \
    F(cl_mem, CreateSubBuffer, (cl_mem, cl_ulong, cl_uint, const void *, cl_int *))                                   \
    F(cl_mem, CreateImage, (cl_context, cl_ulong, const cl_image_format *, const cl_image_desc *, void *, cl_int *))  \
    F(cl_int, GetMemObjectInfo, (cl_mem, KREG_INFO))                                                                  \
    F(cl_int, GetImageInfo, (cl_mem, KREG_INFO))                                                                      \
    F(cl_int, SetMemObjectDestructorCallback, (cl_mem, void(KREG_CALL *)(cl_mem, void *), void *))                    \
    F(cl_int, ReleaseMemObject, (cl_mem))                                                                             \
    F(cl_int, EnqueueReadBuffer, (cl_command_queue, cl_mem, cl_uint, size_t, size_t, void *, KREG_EVENTS))            \
    F(cl_int, EnqueueWriteBuffer, (cl_command_queue, cl_mem, cl_uint, size_t, size_t, const void *, KREG_EVENTS))     \
    F(cl_int, EnqueueReadImage, (cl_command_queue, cl_mem, cl_uint, KREG_PIXELS, void *, KREG_EVENTS))                \
    F(cl_int, EnqueueWriteImage, (cl_command_queue, cl_mem, cl_uint, KREG_PIXELS, const void *, KREG_EVENTS))         \
    F(cl_int, EnqueueFillBuffer, (cl_command_queue, cl_mem, const void *, size_t, size_t, size_t, KREG_EVENTS))       \
    F(cl_int, EnqueueCopyBuffer, (cl_command_queue, cl_mem, cl_mem, size_t, size_t, size_t, KREG_EVENTS))             \
    F(cl_program, CreateProgramWithSource, (cl_context, cl_uint, const char **, const size_t *, cl_int *))            \
    F(cl_program, CreateProgramWithBinary,                                                                            \
      (cl_context, cl_uint, const cl_device_id *, const size_t *, const unsigned char **, cl_int *, cl_int *))        \
    F(cl_int, BuildProgram, (cl_program, cl_uint, const cl_device_id *, const char *, void *, void *))                \
    F(cl_int, GetProgramInfo, (cl_program, KREG_INFO))                                                                \
    F(cl_int, GetProgramBuildInfo, (cl_program, cl_device_id, KREG_INFO))                                             \
    F(cl_int, ReleaseProgram, (cl_program))                                                                           \
    F(cl_kernel, CreateKernel, (cl_program, const char *, cl_int *))                                                  \
    F(cl_int, SetKernelArg, (cl_kernel, cl_uint, size_t, const void *))                                               \
    F(cl_int, GetKernelInfo, (cl_kernel, KREG_INFO))                                                                  \
    F(cl_int, GetKernelWorkGroupInfo, (cl_kernel, cl_device_id, KREG_INFO))                                           \
    F(cl_int, ReleaseKernel, (cl_kernel))                                                                             \
    F(cl_int, EnqueueNDRangeKernel,                                                                                   \
      (cl_command_queue, cl_kernel, cl_uint, const size_t *, const size_t *, const size_t *, KREG_EVENTS))            \
    F(cl_int, WaitForEvents, (cl_uint, const cl_event *))                                                             \
    F(cl_int, GetEventInfo, (cl_event, KREG_INFO))                                                                    \
    F(cl_int, GetEventProfilingInfo, (cl_event, KREG_INFO))                                                           \
    F(cl_int, ReleaseEvent, (cl_event))

typedef struct {
#define KREG_MEMBER(result, name, parameters) result(KREG_CALL *name) parameters;
    KREG_FUNCTIONS(KREG_MEMBER)
#undef KREG_MEMBER
} kreg_opencl;

#endif
