/* Binaries and tensors on the target's disk. A file is its content and then that content's digest.
   A disk that is full or read-only costs a rebuild or a transfer, and nothing more. */
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "agent.h"

#define DEFAULT_LIMIT_MB 512
#define PATIENCE 30 /* seconds to wait for another agent, whose link or driver may be dead */

typedef struct {
    time_t used;
    uint64_t size;
    char name[80];
} stored_file;

static int store_folder = -1, gate = -1, claimed = -1, has_turn;
static uint64_t store_limit, untrimmed;

static int newest_first(const void *a, const void *b) {
    const time_t first = ((const stored_file *)a)->used, second = ((const stored_file *)b)->used;
    return (first < second) - (first > second);
}

/* Removes the least recently used files, leaving an eighth of the limit for what comes before the next trim. */
static void trim(void) {
    DIR *listing = fdopendir(openat(store_folder, ".", O_RDONLY));
    stored_file *files = NULL;
    size_t count = 0, room = 0;
    uint64_t total = 0;
    struct stat about;
    untrimmed = 0;
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        if (strlen(entry->d_name) >= sizeof files->name) continue;
        if (fstatat(store_folder, entry->d_name, &about, 0) || !S_ISREG(about.st_mode)) continue;
        stored_file *grown = count < room ? files : realloc(files, (room = 2 * room + 64) * sizeof *files);
        if (!grown) break;
        files = grown;
        files[count] = (stored_file){about.st_mtime, (uint64_t)about.st_size, ""};
        strcpy(files[count++].name, entry->d_name);
    }
    if (count) qsort(files, count, sizeof *files, newest_first);
    for (size_t i = 0; i < count; i++) {
        if ((total += files[i].size) > store_limit - store_limit / 8) unlinkat(store_folder, files[i].name, 0);
    }
    free(files);
    if (listing) closedir(listing);
}

static void interrupt(int signal_number) { (void)signal_number; }

/* Returns whether patience ran out. A file system without locks makes nobody wait. */
static int await_lock(int descriptor, int mode) {
    struct sigaction ending_the_wait;
    if (!flock(descriptor, mode | LOCK_NB)) return 0;
    memset(&ending_the_wait, 0, sizeof ending_the_wait);
    ending_the_wait.sa_handler = interrupt;
    sigaction(SIGALRM, &ending_the_wait, NULL);
    alarm(PATIENCE);
    const int failed = flock(descriptor, mode);
    return !alarm(0) && failed;
}

/* Whoever waits holds the gate, so a stream of sharers cannot starve one who needs to be alone. */
void take_turn(int alone) {
    await_lock(gate, LOCK_EX);
    await_lock(store_folder, alone ? LOCK_EX : LOCK_SH);
    flock(gate, LOCK_UN);
    has_turn = 1;
}

void end_turn(void) {
    if (has_turn) flock(store_folder, LOCK_UN);
    has_turn = 0;
}

void store_open(const char *folder) {
    const char *megabytes = getenv("KREG_CACHE_LIMIT_MB");
    store_limit = (uint64_t)(megabytes ? strtoul(megabytes, NULL, 10) : DEFAULT_LIMIT_MB) << 20;
    mkdir(folder, 0700);
    store_folder = open(folder, O_RDONLY | O_CLOEXEC);
    gate = openat(store_folder, "..", O_RDONLY | O_CLOEXEC);
    untrimmed = store_limit; /* so that the first write trims */
}

void store_abandon(void) {
    if (claimed >= 0) close(claimed);
    claimed = -1;
}

kreg_bytes store_claim(const char *name) {
    const kreg_bytes none = {NULL, 0};
    unsigned char digest[DIGEST_BYTES];
    store_abandon();
    if ((claimed = openat(store_folder, name, O_RDWR | O_CREAT | O_CLOEXEC, 0600)) < 0) return none;
    if (await_lock(claimed, LOCK_EX)) return store_abandon(), none;
    kreg_bytes content = kreg_read_all(fdopen(dup(claimed), "rb"));
    if (content.size > DIGEST_BYTES) {
        digest_of(content.data, content.size -= DIGEST_BYTES, digest);
        if (!memcmp(digest, content.data + content.size, DIGEST_BYTES)) return futimens(claimed, NULL), content;
    }
    free(content.data);
    return none;
}

void store_put(kreg_bytes content) {
    unsigned char digest[DIGEST_BYTES];
    if (claimed < 0 || content.size > store_limit / 2 || ftruncate(claimed, 0) || lseek(claimed, 0, SEEK_SET)) return;
    digest_of(content.data, content.size, digest);
    if (!write_all(claimed, content.data, content.size)) write_all(claimed, digest, sizeof digest);
    if ((untrimmed += content.size) > store_limit / 8) trim();
}
