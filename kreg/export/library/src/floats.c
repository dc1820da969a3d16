/* Converts between float and the 16-bit floats. */
#include <string.h>

#include "internal.h"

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
