/* Errors, files, checksums and 16-bit floats. */
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

int kreg_fail(kreg_session *session, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(session->error, sizeof session->error, format, values);
    va_end(values);
    return -1;
}

int kreg_check(kreg_session *session, cl_int status, const char *doing, const char *what) {
    const int too_big = status == CL_INVALID_WORK_GROUP_SIZE || status == CL_INVALID_WORK_ITEM_SIZE ||
                        status == CL_OUT_OF_RESOURCES || status == CL_INVALID_BUFFER_SIZE;
    if (status == CL_SUCCESS) return 0;
    return kreg_fail(session, "%s %s: OpenCL error %d on %s%s", doing, what, (int)status, session->device.name,
                     too_big ? "; that is beyond the device's limits, so export again with --target" : "");
}

void *kreg_allocate(kreg_session *session, size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) kreg_fail(session, "out of memory");
    return memory;
}

FILE *kreg_open_data(kreg_session *session, const char *name) {
    char path[KREG_PATH + KREG_TEXT];
    snprintf(path, sizeof path, "%s/%s", session->data, name);
    FILE *file = fopen(path, "rb");
    if (!file) kreg_fail(session, "%s: %s; name the exported data folder", path, strerror(errno));
    return file;
}

kreg_bytes kreg_read_all(FILE *file) {
    kreg_bytes bytes = {NULL, 0};
    if (!file) return bytes;
    for (size_t room = 1 << 16;; room *= 2) {
        unsigned char *grown = realloc(bytes.data, room);
        if (!grown) break;
        bytes.data = grown;
        bytes.size += fread(bytes.data + bytes.size, 1, room - bytes.size, file);
        if (ferror(file)) break;
        if (bytes.size < room) {
            bytes.data[bytes.size] = 0;
            fclose(file);
            return bytes;
        }
    }
    free(bytes.data);
    fclose(file);
    return (kreg_bytes){NULL, 0};
}

/* CRC-32, as in zlib. */
uint32_t kreg_checksum(const void *data, size_t size) {
    uint32_t table[256], sum = 0xffffffffu;
    for (uint32_t byte = 0; byte < 256; byte++) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; bit++) table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0xedb88320u : 0);
    }
    for (size_t i = 0; i < size; i++) sum = sum >> 8 ^ table[(sum ^ ((const unsigned char *)data)[i]) & 255];
    return ~sum;
}

float kreg_widen(uint16_t bits, kreg_dtype dtype) {
    const uint32_t size = bits & 0x7fffu;
    uint32_t wide = (uint32_t)bits << 16;
    float value;
    if (dtype == KREG_FLOAT16) {
        if (size < 0x400) return (bits >> 15 ? -0x1p-24f : 0x1p-24f) * (float)size;
        wide = (wide & 0x80000000u) | ((size << 13) + ((size < 0x7c00 ? 112u : 224u) << 23));
    }
    memcpy(&value, &wide, sizeof value);
    return value;
}

static uint32_t shift_to_even(uint32_t bits, unsigned places) {
    return (bits + (1u << (places - 1)) - 1 + (bits >> places & 1)) >> places;
}

uint16_t kreg_narrow(float value, kreg_dtype dtype) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    const uint32_t sign = bits >> 16 & 0x8000u, size = bits & 0x7fffffffu, exponent = size >> 23;
    if (size > 0x7f800000u) return dtype == KREG_FLOAT16 ? 0x7e00 : 0x7fc0;
    if (dtype == KREG_BFLOAT16) return (uint16_t)shift_to_even(bits, 16);
    if (exponent > 142) return (uint16_t)(sign | 0x7c00);
    if (exponent > 112) return (uint16_t)(sign | shift_to_even(size - (112u << 23), 13));
    if (exponent < 102) return (uint16_t)sign;
    return (uint16_t)(sign | shift_to_even((size & 0x7fffffu) | 0x800000u, 126 - exponent));
}
