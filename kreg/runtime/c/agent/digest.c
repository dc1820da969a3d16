/* BLAKE2b (RFC 7693) with a short digest. Python's hashlib has it too, and it is fast without vector code. */
#include <string.h>

#include "agent.h"

#define BLOCK_BYTES 128

static const uint64_t INITIAL[8] = {
    0x6a09e667f3bcc908u, 0xbb67ae8584caa73bu, 0x3c6ef372fe94f82bu, 0xa54ff53a5f1d36f1u,
    0x510e527fade682d1u, 0x9b05688c2b3e6c1fu, 0x1f83d9abfb41bd6bu, 0x5be0cd19137e2179u,
};

/* The order in which each round takes the block's words: one hexadecimal digit for each, from the left. */
static const uint64_t ORDER[10] = {
    0x0123456789abcdefu, 0xea489fd61c02b753u, 0xb8c052fdae367194u, 0x7931dcbe265a40f8u, 0x905724afe1bc683du,
    0x2c6a0b834d75fe19u, 0xc51fed4a0763928bu, 0xdb7ec13950f4862au, 0x6fe9b308c2d714a5u, 0xa2847615fb9e3cd0u,
};

#define ROTATED(x, places) ((x) >> (places) | (x) << (64 - (places)))
#define HALF_MIX(a, b, c, d, position, first, second)                                          \
    v[a] += v[b] + words[order >> (60 - 4 * (position)) & 15], v[d] = ROTATED(v[d] ^ v[a], first); \
    v[c] += v[d], v[b] = ROTATED(v[b] ^ v[c], second);
#define MIX(step, a, b, c, d) HALF_MIX(a, b, c, d, 2 * step, 32, 24) HALF_MIX(a, b, c, d, 2 * step + 1, 16, 63)

static void compress(uint64_t hash[8], const unsigned char *block, uint64_t bytes_so_far, int is_last) {
    uint64_t v[16], words[16];
    memcpy(words, block, sizeof words);
    memcpy(v, hash, sizeof INITIAL), memcpy(v + 8, INITIAL, sizeof INITIAL);
    v[12] ^= bytes_so_far;
    if (is_last) v[14] = ~v[14];
    for (int pass = 0; pass < 12; pass++) {
        const uint64_t order = ORDER[pass % 10];
        MIX(0, 0, 4, 8, 12) MIX(1, 1, 5, 9, 13) MIX(2, 2, 6, 10, 14) MIX(3, 3, 7, 11, 15)
        MIX(4, 0, 5, 10, 15) MIX(5, 1, 6, 11, 12) MIX(6, 2, 7, 8, 13) MIX(7, 3, 4, 9, 14)
    }
    for (int i = 0; i < 8; i++) hash[i] ^= v[i] ^ v[i + 8];
}

void digest_of(const void *data, size_t size, unsigned char digest[DIGEST_BYTES]) {
    const unsigned char *bytes = data;
    unsigned char last[BLOCK_BYTES] = {0};
    uint64_t hash[8];
    size_t done = 0;
    memcpy(hash, INITIAL, sizeof hash);
    hash[0] ^= 0x01010000 | DIGEST_BYTES; /* no key, and no tree */
    for (; size - done > BLOCK_BYTES; done += BLOCK_BYTES) compress(hash, bytes + done, done + BLOCK_BYTES, 0);
    memcpy(last, bytes + done, size - done);
    compress(hash, last, size, 1);
    memcpy(digest, hash, DIGEST_BYTES);
}
