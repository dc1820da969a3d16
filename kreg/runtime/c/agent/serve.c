/* Reads commands, carries them out in order, and keeps the objects that they name. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent.h"

kreg_driver driver;

#define LIST_COMMAND(name, count) {do_##name, count},
static const struct {
    int (*carry_out)(const request *);
    uint32_t count;
} KNOWN[] = {COMMANDS(LIST_COMMAND)};

#define NUMBER_COMMAND(name, count) COMMAND_##name,
enum { COMMANDS(NUMBER_COMMAND) COMMAND_COUNT };

static progress *state;
static FILE *commands_in, *answers_out;
static uint64_t usual_limit;
static int failed_since_sync;
static handle *handles;
static size_t handle_count;

void bad_frame(const char *cause) {
    fprintf(stderr, "agent: bad frame: %s\n", cause);
    _exit(BAD_FRAME_STATUS);
}

void *must_allocate(uint64_t size) {
    void *memory = size < SIZE_MAX / 2 ? malloc((size_t)size + 1) : NULL;
    if (memory) return memory;
    fprintf(stderr, "agent: there is no memory for %llu bytes\n", (unsigned long long)size);
    _exit(BAD_FRAME_STATUS);
}

void allow(uint64_t microseconds) {
    const uint64_t deadline = ticks() + microseconds / 10000 + 1;
    state->deadline = microseconds && deadline < UINT32_MAX ? (uint32_t)deadline : 0;
}

static void reply(int status, const void *data, size_t size) {
    const answer_header header = {state->index, status, size};
    allow(0), end_turn(); /* a slow link is not a slow kernel, and holds up no other agent */
    fwrite(&header, sizeof header, 1, answers_out);
    if (size) fwrite(data, 1, size, answers_out);
}

void answer(const void *data, size_t size) { reply(0, data, size); }

handle *slot(uint64_t number) {
    if (!number || number >= MOST_HANDLES) bad_frame("a handle is out of range");
    if (number >= handle_count) {
        const size_t count = 2 * (size_t)number;
        handle *grown = memset(must_allocate(count * sizeof *grown), 0, count * sizeof *grown);
        if (handles) memcpy(grown, handles, handle_count * sizeof *grown);
        free(handles);
        handles = grown, handle_count = count;
    }
    return &handles[number];
}

void *object_of(uint64_t number, handle_kind kind) {
    const handle *found = slot(number);
    if (found->kind == kind) return found->object;
    if (found->kind != FREE) bad_frame("a handle is of the wrong kind");
    kreg_fail(&driver, "something that it needs could not be created");
    return NULL;
}

void assign(uint64_t number, handle_kind kind, void *object, size_t size) {
    if (slot(number)->kind != FREE) bad_frame("a handle is in use");
    if (object) *slot(number) = (handle){kind, object, size};
}

int do_RELEASE(const request *given) {
    handle *held = slot(given->numbers[0]);
    if (held->kind == PROGRAM) driver.cl.ReleaseProgram(held->object);
    if (held->kind == KERNEL) driver.cl.ReleaseKernel(held->object);
    if (held->kind == MEMORY) driver.cl.ReleaseMemObject(held->object);
    if (held->kind == TENSOR) free(held->object);
    held->kind = FREE;
    return 0;
}

int do_SYNC(const request *given) {
    (void)given;
    answer(NULL, 0);
    return 0;
}

int do_LIMIT(const request *given) {
    usual_limit = given->numbers[0];
    return 0;
}

int do_DESCRIBE(const request *given) {
    kreg_device devices[KREG_MOST_DEVICES];
    char *text = NULL;
    size_t size = 0;
    (void)given;
    if (kreg_load_opencl(&driver, 0)) return FAILED;
    FILE *out = open_memstream(&text, &size);
    if (!out) return kreg_fail(&driver, "out of memory"), FAILED;
    const size_t count = kreg_list_devices(&driver, devices);
    fprintf(out, "{\"cores\": %ld, \"devices\": [", sysconf(_SC_NPROCESSORS_ONLN));
    for (size_t i = 0; i < count; i++) {
        if (i) fputc(',', out);
        kreg_describe(&driver, &devices[i], out);
    }
    fputs("]}", out);
    fclose(out);
    answer(text, size);
    free(text);
    return 0;
}

int do_OPEN(const request *given) {
    kreg_device devices[KREG_MOST_DEVICES];
    if (driver.context) bad_frame("a device is open already");
    if (kreg_load_opencl(&driver, 0)) return FAILED;
    if (given->numbers[0] >= kreg_list_devices(&driver, devices)) return kreg_fail(&driver, "no such device"), FAILED;
    driver.device = devices[given->numbers[0]];
    return kreg_start(&driver) ? FAILED : 0;
}

static void check_header(const command_header *header) {
    if (header->version != PROTOCOL_VERSION) bad_frame("it is not of this version of the protocol");
    if (header->command >= COMMAND_COUNT) bad_frame("there is no such command");
    if (header->count != KNOWN[header->command].count) bad_frame("a command has the wrong count of numbers");
    if (header->command > COMMAND_OPEN && !driver.queue) bad_frame("no device is open");
}

/* Commands that arrived as the data of another, so that the link's pace is no part of their time. */
static int carry_out_nested(const unsigned char *at, const unsigned char *end) {
    int status = 0;
    while (at < end && !status) {
        command_header header;
        request nested;
        if ((size_t)(end - at) < sizeof header) bad_frame("a timed command is cut short");
        memcpy(&header, at, sizeof header);
        check_header(&header);
        if (header.command != COMMAND_LAUNCH && header.command != COMMAND_ARGUMENT && header.command != COMMAND_FLUSH &&
            header.command != COMMAND_COPY && header.command != COMMAND_FILL)
            bad_frame("that command cannot be timed");
        const size_t numbers = header.count * sizeof(uint64_t), left = (size_t)(end - at) - sizeof header;
        if (numbers > left || header.size > left - numbers) bad_frame("a timed command is cut short");
        memcpy(nested.numbers, at + sizeof header, numbers);
        nested.data = at + sizeof header + numbers, nested.size = (size_t)header.size;
        status = KNOWN[header.command].carry_out(&nested);
        at = nested.data + nested.size;
    }
    return status;
}

/* The commands from `once` run once, and those from `repeated` to `end` many times. */
static int time_batch(const unsigned char *once, const unsigned char *repeated, const unsigned char *end,
                      uint64_t repeats, uint64_t taken[2]) {
    allow(usual_limit);
    int status = driver.cl.Finish(driver.queue);
    const uint64_t began = nanoseconds();
    if (!status) status = carry_out_nested(once, repeated);
    for (uint64_t i = 0; i < repeats && !status; i++) status = carry_out_nested(repeated, end);
    taken[0] = nanoseconds() - began;
    if (!status) status = driver.cl.Finish(driver.queue);
    taken[1] = nanoseconds() - began;
    return status;
}

int do_TIME(const request *given) {
    const uint64_t batches = given->numbers[0], once_size = given->numbers[1];
    uint64_t repeats;
    if (batches > given->size / sizeof repeats || once_size > given->size - batches * sizeof repeats)
        bad_frame("a timed command is cut short");
    const unsigned char *once = given->data + batches * sizeof repeats;
    uint64_t(*taken)[2] = must_allocate(batches * sizeof *taken);
    int status = 0;
    for (size_t i = 0; i < batches && !status; i++) {
        memcpy(&repeats, given->data + i * sizeof repeats, sizeof repeats);
        status = time_batch(once, once + once_size, given->data + given->size, repeats, taken[i]);
    }
    if (!status) answer(taken, (size_t)batches * sizeof *taken);
    free(taken);
    return status;
}

static void receive(void *into, size_t size) {
    if (fread(into, 1, size, commands_in) != size) bad_frame("it is cut short");
}

static void carry_out_next(void) {
    command_header header;
    request given;
    receive(&header, sizeof header);
    check_header(&header);
    receive(given.numbers, header.count * sizeof(uint64_t));
    unsigned char *data = must_allocate(header.size);
    given.data = data, given.size = (size_t)header.size;
    receive(data, given.size);
    data[given.size] = 0;
    const int launches =
        header.command == COMMAND_LAUNCH || header.command == COMMAND_RUN || header.command == COMMAND_TIME;
    *driver.error = 0;
    /* Opening a context stalls a GPU, and every command from WRITE on gives it work. */
    if (header.command == COMMAND_OPEN || header.command >= COMMAND_WRITE) take_turn(header.command == COMMAND_TIME);
    allow(usual_limit);
    const int status = launches && failed_since_sync ? 0 : KNOWN[header.command].carry_out(&given);
    allow(0), end_turn();
    free(data);
    if (status) reply(status, driver.error, strlen(driver.error)), failed_since_sync = 1;
    state->index++;
    if (header.command == COMMAND_SYNC) {
        fflush(answers_out);
        state->index = state->busy = 0, usual_limit = 0, failed_since_sync = 0;
    }
}

void serve(int input, int output, progress *shared) {
    state = shared, commands_in = fdopen(input, "rb"), answers_out = fdopen(output, "wb");
    for (int next; commands_in && answers_out && (next = getc(commands_in)) != EOF;) {
        ungetc(next, commands_in);
        state->busy = 1;
        carry_out_next();
    }
}
