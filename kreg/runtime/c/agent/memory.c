/* The commands that create, fill and read memory. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "agent.h"

/* A 32-bit process has little address space to spare. */
#define FENCE_BYTES ((size_t)1 << (sizeof(void *) > 4 ? 28 : 22))

typedef struct {
    char *start;
    size_t size;
} mapping;

static void KREG_CALL unmap(cl_mem memory, void *held) {
    (void)memory;
    munmap(((mapping *)held)->start, ((mapping *)held)->size);
    free(held);
}

/* Host memory between two wide ranges that cannot be touched, so that a far read or write always crashes. */
static cl_mem fenced_buffer(size_t size) {
    cl_mem memory = NULL;
    if (size > SIZE_MAX / 2) return NULL;
    const size_t whole = size + 2 * FENCE_BYTES;
    char *start = mmap(NULL, whole, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return NULL;
    mapping *held = must_allocate(sizeof *held);
    *held = (mapping){start, whole};
    if (!mprotect(start + FENCE_BYTES, size, PROT_READ | PROT_WRITE))
        memory = driver.cl.CreateBuffer(driver.context, CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR, size,
                                        start + FENCE_BYTES, NULL);
    if (memory) driver.cl.SetMemObjectDestructorCallback(memory, unmap, held);
    else unmap(NULL, held);
    return memory;
}

int do_BUFFER(const request *given) {
    const size_t size = (size_t)given->numbers[1];
    cl_int status = 0;
    if (size != given->numbers[1]) return CL_INVALID_BUFFER_SIZE;
    cl_mem memory = given->numbers[2] ? fenced_buffer(size) : NULL;
    if (!memory) memory = driver.cl.CreateBuffer(driver.context, CL_MEM_READ_WRITE, size, NULL, &status);
    assign(given->numbers[0], MEMORY, memory, 0);
    return status;
}

int do_REGION(const request *given) {
    const cl_buffer_region region = {(size_t)given->numbers[2], (size_t)given->numbers[3]};
    cl_mem parent = object_of(given->numbers[1], MEMORY);
    cl_int status;
    if (!parent) return FAILED;
    cl_mem memory =
        driver.cl.CreateSubBuffer(parent, CL_MEM_READ_WRITE, CL_BUFFER_CREATE_TYPE_REGION, &region, &status);
    assign(given->numbers[0], MEMORY, memory, 0);
    return status;
}

int do_IMAGE(const request *given) {
    const uint64_t *numbers = given->numbers;
    cl_mem buffer = numbers[4] ? object_of(numbers[4], MEMORY) : NULL;
    cl_int status;
    if (numbers[4] && !buffer) return FAILED;
    cl_mem image =
        kreg_create_image(&driver, (cl_uint)numbers[1], (size_t)numbers[2], (size_t)numbers[3], buffer, &status);
    assign(numbers[0], MEMORY, image, 0);
    return status;
}

int do_RECALL(const request *given) {
    char name[KREG_TEXT] = "tensor-";
    if (given->size != DIGEST_BYTES) bad_frame("a digest has the wrong size");
    for (size_t i = 0; i < DIGEST_BYTES; i++) sprintf(name + strlen(name), "%02x", given->data[i]);
    allow(0); /* another agent may be receiving it */
    kreg_bytes content = store_claim(name);
    if (content.data && memcmp(content.data + content.size, given->data, DIGEST_BYTES)) {
        free(content.data); /* it is whole, but another tensor's */
        content.data = NULL;
    }
    const unsigned char found = content.data != NULL;
    if (found) store_abandon();
    assign(given->numbers[0], TENSOR, content.data, content.size);
    answer(&found, 1);
    return 0;
}

int do_KEEP(const request *given) {
    const kreg_bytes content = {memcpy(must_allocate(given->size), given->data, given->size), given->size};
    allow(0); /* a slow disk is not a slow kernel */
    assign(given->numbers[0], TENSOR, content.data, content.size);
    store_put(content);
    store_abandon();
    return 0;
}

/* Moves `size` bytes to or from the place that the command's first four numbers give. */
static int transfer(const request *given, const void *from, void *into, size_t size) {
    const size_t offset = (size_t)given->numbers[1], origin[3] = {0, 0, 0};
    const size_t extent[3] = {(size_t)given->numbers[2], (size_t)given->numbers[3], 1};
    const kreg_opencl *cl = &driver.cl;
    cl_mem memory = object_of(given->numbers[0], MEMORY);
    size_t pixel = 0;
    if (!memory) return FAILED;
    if (!size) return 0;
    if (!extent[0] && into)
        return cl->EnqueueReadBuffer(driver.queue, memory, CL_TRUE, offset, size, into, 0, NULL, NULL);
    if (!extent[0]) return cl->EnqueueWriteBuffer(driver.queue, memory, CL_TRUE, offset, size, from, 0, NULL, NULL);
    cl->GetImageInfo(memory, CL_IMAGE_ELEMENT_SIZE, sizeof pixel, &pixel, NULL);
    if (!pixel || size % pixel || size / pixel % extent[0] || size / pixel / extent[0] != extent[1])
        bad_frame("an image's bytes do not match its extent");
    if (into) return cl->EnqueueReadImage(driver.queue, memory, CL_TRUE, origin, extent, 0, 0, into, 0, NULL, NULL);
    return cl->EnqueueWriteImage(driver.queue, memory, CL_TRUE, origin, extent, 0, 0, from, 0, NULL, NULL);
}

int do_WRITE(const request *given) {
    if (!given->numbers[4]) return transfer(given, given->data, NULL, given->size);
    const void *tensor = object_of(given->numbers[4], TENSOR);
    return tensor ? transfer(given, tensor, NULL, slot(given->numbers[4])->size) : FAILED;
}

/* Reads a place, leaving room for a digest before its bytes, and lets `respond` answer. */
static int read_place(const request *given, void (*respond)(const request *, unsigned char *, size_t)) {
    if (given->numbers[4] > UINT64_MAX / 2) bad_frame("a size is out of range");
    unsigned char *room = must_allocate(DIGEST_BYTES + given->numbers[4]);
    const size_t size = (size_t)given->numbers[4];
    const int status = transfer(given, NULL, room + DIGEST_BYTES, size);
    if (!status) respond(given, room + DIGEST_BYTES, size);
    free(room);
    return status;
}

static void with_everything(const request *given, unsigned char *data, size_t size) { (void)given, answer(data, size); }

static void with_what_is_new(const request *given, unsigned char *data, size_t size) {
    unsigned char *digest = data - DIGEST_BYTES;
    int held = 0;
    digest_of(data, size, digest);
    for (size_t at = 0; at + DIGEST_BYTES <= given->size; at += DIGEST_BYTES)
        held |= !memcmp(given->data + at, digest, DIGEST_BYTES);
    answer(digest, DIGEST_BYTES + (held ? 0 : size));
}

static void with_any_change(const request *given, unsigned char *data, size_t size) {
    const uint32_t word = (uint32_t)given->numbers[5];
    const int intact = size >= sizeof word && !memcmp(data, &word, sizeof word) &&
                       !memcmp(data, data + sizeof word, size - sizeof word);
    answer(data, intact ? 0 : size);
}

int do_READ(const request *given) { return read_place(given, with_everything); }

int do_FETCH(const request *given) { return read_place(given, with_what_is_new); }

int do_INSPECT(const request *given) { return read_place(given, with_any_change); }

int do_FILL(const request *given) {
    const size_t offset = (size_t)given->numbers[1], size = (size_t)given->numbers[2];
    const uint32_t word = (uint32_t)given->numbers[3];
    cl_mem memory = object_of(given->numbers[0], MEMORY);
    if (!memory) return FAILED;
    return driver.cl.EnqueueFillBuffer(driver.queue, memory, &word, sizeof word, offset, size, 0, NULL, NULL);
}

int do_COPY(const request *given) {
    const uint64_t *numbers = given->numbers;
    cl_mem target = object_of(numbers[0], MEMORY), source = object_of(numbers[2], MEMORY);
    if (!target || !source) return FAILED;
    return driver.cl.EnqueueCopyBuffer(driver.queue, source, target, (size_t)numbers[3], (size_t)numbers[1],
                                       (size_t)numbers[4], 0, NULL, NULL);
}
