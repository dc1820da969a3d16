/* What kreg and its agent say to each other, on the agent's standard input and output. All of it is little-endian.
   kreg's Python reads its numbers from this file.

   To the agent go commands: a command_header, `count` 64-bit numbers, and `size` bytes of data.
   From it come the line GREETING and then packets: one byte for the kind, a 32-bit size, and that many bytes.
   The ANSWERS packets join into a stream of answers, each an answer_header and `size` bytes.
   Only a command that has a result, or that fails, is answered. After a failure nothing is launched until SYNC.
   The agents of one folder take turns: while one carries out TIME, no other uses its device. */
#ifndef KREG_PROTOCOL_H
#define KREG_PROTOCOL_H

#include <stdint.h>

#define PROTOCOL_VERSION 2
#define GREETING "kreg-agent 2"
#define MOST_NUMBERS 10
#define MOST_HANDLES 1048576
#define DIGEST_BYTES 16

typedef struct {
    uint16_t version, command;
    uint32_t count;
    uint64_t size;
} command_header;

typedef struct {
    uint32_t index; /* of the command, counted from the last SYNC */
    int32_t status; /* 0, an OpenCL error, or a failure below */
    uint64_t size;
} answer_header;

/* COMMAND(name, how many numbers): its numbers; its data -> its result.
   kreg chooses the handles, and 0 is none. A place is a handle, an offset, and for an image a width and a height. */
#define COMMANDS(COMMAND)                                                                                           \
    COMMAND(SYNC, 0)     /* -> nothing */                                                                           \
    COMMAND(LIMIT, 1)    /* microseconds that each command may take until SYNC */                                   \
    COMMAND(DESCRIBE, 0) /* -> JSON: `cores`, and `devices` */                                                      \
    COMMAND(OPEN, 1)     /* index in that list */                                                                   \
    COMMAND(BUILD, 1)    /* program; key, options, source and rewrites, each ended by a zero -> 1 if compiled */    \
    COMMAND(SAVE, 1)     /* program; key */                                                                         \
    COMMAND(KERNEL, 3)   /* kernel, program, count of arguments; name */                                            \
    COMMAND(ARGUMENT, 4) /* kernel, index, memory, bytes of local memory; else the value */                         \
    COMMAND(DEMANDS, 1)  /* kernel -> local memory, work-group limit */                                             \
    COMMAND(BUFFER, 3)   /* memory, size, whether to fence it */                                                    \
    COMMAND(REGION, 4)   /* memory, parent, offset, size */                                                         \
    COMMAND(IMAGE, 5)    /* memory, channel type, width, height, buffer */                                          \
    COMMAND(RELEASE, 1)  /* any handle */                                                                           \
    COMMAND(RECALL, 1)   /* tensor; digest -> 1 if it was on disk. If not, KEEP must follow. */                     \
    COMMAND(KEEP, 1)     /* tensor; bytes */                                                                        \
    COMMAND(WRITE, 5)    /* place, tensor; else the bytes */                                                        \
    COMMAND(READ, 5)     /* place, size -> bytes */                                                                 \
    COMMAND(FETCH, 5)    /* place, size; digests that kreg holds -> digest, and the bytes if it is none of those */ \
    COMMAND(INSPECT, 6)  /* place, size, word -> the bytes, unless they are only that word repeated */              \
    COMMAND(FILL, 4)     /* memory, offset, size, word */                                                           \
    COMMAND(COPY, 5)     /* target, offset, source, offset, size */                                                 \
    COMMAND(LAUNCH, 8)   /* kernel, rank, three global sizes, three local ones or zeros */                          \
    COMMAND(RUN, 10)     /* the same, microseconds allowed, whether it compiles first -> nanoseconds taken */       \
    COMMAND(FLUSH, 0)                                                                                               \
    COMMAND(FINISH, 0)                                                                                              \
    COMMAND(TIME, 2)     /* batches, bytes that run once in each; each batch's repeats, then commands                \
                            -> for each batch, the nanoseconds to queue it and to finish it */

#define FAILED 1          /* the data says why */
#define REWRITE_FAILED 2  /* the same, for a rewritten binary */
#define NO_SUCH_KERNEL 3  /* the data is the program's kernel names */
#define MISCOUNTED 4      /* the data is the number of arguments that the kernel takes */

#define ANSWERS 1
#define PRINTED 2 /* by the driver or a kernel */
#define ALIVE 3   /* every second, while there is work */
#define ENDED 4   /* "CAUSE INDEX STATUS": a signal's name, "timeout" or "exit"; the command; the exit status */

#define BAD_FRAME_STATUS 3

#endif
