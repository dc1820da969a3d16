/* The agent runs kernels for kreg on a machine that has no Python. It listens on no port.
   This process supervises: a worker loads the driver, so that its crash or hang can be told from a lost link. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

#include "agent.h"

#ifndef POLLRDHUP
#define POLLRDHUP 0
#endif
#define TICKS_A_SECOND 100

static uint64_t started;
static pid_t worker;

uint64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

uint32_t ticks(void) { return (uint32_t)((nanoseconds() - started) / (1000000000u / TICKS_A_SECOND)); }

int write_all(int descriptor, const void *data, size_t size) {
    for (const char *at = data; size;) {
        const ssize_t written = write(descriptor, at, size);
        if (written < 0 && errno != EINTR) return -1;
        if (written > 0) at += written, size -= (size_t)written;
    }
    return 0;
}

/* Also ends whatever the driver has started, such as a linker. */
static void kill_worker(void) {
    kill(-worker, SIGKILL);
    kill(worker, SIGKILL);
}

static void leave(int signal_number) {
    kill_worker();
    _exit(128 + signal_number);
}

#define PACKET_HEAD 5
static unsigned char packet[PACKET_HEAD + (1 << 16)];

static void send_packet(int kind, uint32_t size) {
    packet[0] = (unsigned char)kind;
    memcpy(packet + 1, &size, sizeof size);
    if (write_all(STDOUT_FILENO, packet, PACKET_HEAD + size)) leave(SIGPIPE);
}

/* Returns whether there was anything. */
static int relay(int descriptor, int kind) {
    const ssize_t size = read(descriptor, packet + PACKET_HEAD, sizeof packet - PACKET_HEAD);
    if (size > 0) send_packet(kind, (uint32_t)size);
    return size > 0;
}

static void report_end(const char *cause, const progress *shared, int status) {
    send_packet(ENDED,
                (uint32_t)sprintf((char *)packet + PACKET_HEAD, "%s %u %d", cause, (unsigned)shared->index, status));
}

/* Numbers differ between systems. */
static const char *signal_name(int number) {
#define NAMED(name) if (number == name) return #name;
    NAMED(SIGSEGV) NAMED(SIGBUS) NAMED(SIGABRT) NAMED(SIGFPE) NAMED(SIGILL) NAMED(SIGTRAP)
    NAMED(SIGKILL) NAMED(SIGTERM) NAMED(SIGHUP) NAMED(SIGINT) NAMED(SIGPIPE)
    return "a_signal";
}

static int supervise(int answers, int printed, const progress *shared) {
    struct pollfd watched[] = {{answers, POLLIN, 0}, {printed, POLLIN, 0}, {STDIN_FILENO, POLLRDHUP, 0}};
    uint32_t last_sign = 0, give_up = 0;
    int status = 0;
    while (waitpid(worker, &status, WNOHANG) != worker) {
        poll(watched, 3, shared->busy ? 20 : 200);
        if (watched[0].revents && !relay(answers, ANSWERS)) watched[0].fd = -1;
        if (watched[1].revents && !relay(printed, PRINTED)) watched[1].fd = -1;
        /* kreg has gone. A worker that is not stuck in a kernel sees that too, and ends by itself. */
        if (watched[2].revents) watched[2].fd = -1, give_up = ticks() + TICKS_A_SECOND;
        const uint32_t now = ticks(), deadline = shared->deadline;
        if (give_up && now > give_up) leave(SIGHUP);
        if (deadline && now > deadline) {
            kill_worker();
            report_end("timeout", shared, 0);
            return 1;
        }
        if (shared->busy && now >= last_sign + TICKS_A_SECOND) send_packet(ALIVE, 0), last_sign = now;
    }
    kill(-worker, SIGKILL);
    while (relay(answers, ANSWERS) || relay(printed, PRINTED)) continue;
    report_end(WIFSIGNALED(status) ? signal_name(WTERMSIG(status)) : "exit", shared, WEXITSTATUS(status));
    return WIFSIGNALED(status) ? 1 : WEXITSTATUS(status);
}

static void work(const int answers[2], const int printed[2], progress *shared, const char *folder) {
    const struct rlimit no_core = {0, 0}; /* crashes are expected here, and a core dump takes seconds */
    setpgid(0, 0);
#ifdef __linux__
    prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
    setrlimit(RLIMIT_CORE, &no_core);
    /* Whatever a driver prints must stay out of the answers. */
    dup2(printed[1], STDOUT_FILENO);
    dup2(printed[1], STDERR_FILENO);
    close(answers[0]), close(printed[0]), close(printed[1]);
    fcntl(answers[1], F_SETFD, FD_CLOEXEC);
    store_open(folder);
    serve(STDIN_FILENO, answers[1], shared);
    _exit(0);
}

int main(int argc, char **argv) {
    int answers[2], printed[2];
    if (argc != 2) return fputs("usage: agent FOLDER | --version\n", stderr), 2;
    if (!strcmp(argv[1], "--version")) return puts(GREETING), 0;
    started = nanoseconds();
    progress *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED || pipe(answers) || pipe(printed) || (worker = fork()) < 0) return perror("agent"), 2;
    if (!worker) work(answers, printed, shared, argv[1]);
    signal(SIGPIPE, SIG_IGN), signal(SIGHUP, leave), signal(SIGTERM, leave), signal(SIGINT, leave);
    close(answers[1]), close(printed[1]);
    fcntl(answers[0], F_SETFL, O_NONBLOCK), fcntl(printed[0], F_SETFL, O_NONBLOCK);
    if (write_all(STDOUT_FILENO, "\n" GREETING "\n", sizeof GREETING + 1)) leave(SIGPIPE);
    return supervise(answers[0], printed[0], shared);
}
