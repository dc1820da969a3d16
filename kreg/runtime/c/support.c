/* Errors, files and checksums. */
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

/* The values may include the last error. */
int kreg_fail(kreg_driver *driver, const char *format, ...) {
    char text[sizeof driver->error];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    strcpy(driver->error, text);
    return -1;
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
