/* What the agent's files share. */
#ifndef KREG_AGENT_H
#define KREG_AGENT_H

#include "driver.h"
#include "protocol.h"

/* In memory that the worker shares with its supervisor. Every member is one word, so none is ever half written. */
typedef struct {
    volatile uint32_t index;    /* of the command under way */
    volatile uint32_t deadline; /* in ticks; 0 for none */
    volatile uint32_t busy;     /* kreg is waiting for a SYNC */
} progress;

typedef struct {
    uint64_t numbers[MOST_NUMBERS];
    const unsigned char *data; /* followed by a zero byte, except inside TIME */
    size_t size;
} request;

typedef enum { FREE, PROGRAM, KERNEL, MEMORY, TENSOR } handle_kind;

typedef struct {
    handle_kind kind;
    void *object;
    size_t size; /* of a tensor */
} handle;

/* main.c */
uint64_t nanoseconds(void);
uint32_t ticks(void); /* hundredths of a second since the agent started */
int write_all(int descriptor, const void *data, size_t size);

/* serve.c. A command returns 0 or a status, which is answered together with `driver.error`. */
extern kreg_driver driver;
void serve(int input, int output, progress *shared);
void bad_frame(const char *cause); /* ends the agent */
void *must_allocate(uint64_t size);
void answer(const void *data, size_t size);
void allow(uint64_t microseconds); /* to the rest of this command; 0 for ever */
handle *slot(uint64_t number);
void *object_of(uint64_t number, handle_kind kind); /* NULL, with an error, if its creation failed */
void assign(uint64_t number, handle_kind kind, void *object, size_t size);

#define DECLARE_COMMAND(name, count) int do_##name(const request *given);
COMMANDS(DECLARE_COMMAND)

/* store.c: files on the target. Each is checked against its digest, so any doubt makes it a miss. */
void store_open(const char *folder);
/* The content, with its digest after it. Other agents wait for the file until store_abandon. */
kreg_bytes store_claim(const char *name);
void store_put(kreg_bytes content);
void store_abandon(void);
/* Turns on the device, among the agents of this store. None lasts while an agent waits for its link. */
void take_turn(int alone);
void end_turn(void);

/* digest.c */
void digest_of(const void *data, size_t size, unsigned char digest[DIGEST_BYTES]);

#endif
