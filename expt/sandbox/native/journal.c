/* What a rank's processes tell their supervisor. journal.py describes the records. */
#include "sandbox.h"

#include <sys/mman.h>
#include <time.h>

enum { MISSES = 1 << 14, MOST_READS_NOTED = 64 };

/* When each name was first looked for in vain, shared by the launch's processes on this node. */
static struct miss {
    uint64_t name;
    time_t seconds;
    long nanoseconds;
} *misses;

void open_misses(void) {
    char path[LONGEST];
    join(path, rules.local, "/misses", "");
    long file = CALL(openat, AT_FDCWD, path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    size_t size = MISSES * sizeof *misses;
    if (file >= 0 && CALL(fallocate, file, 0, 0, size) == 0) {
        void *mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        misses = mapped == MAP_FAILED ? NULL : mapped;
    }
    CALL(close, file);
}

static void append(char kind, struct timespec time, const char *first, const char *second) {
    char record[LONGEST + 512];
    int length = snprintf(record, sizeof record, "%c %ld.%09ld %s%s", kind, (long)time.tv_sec,
                          time.tv_nsec, first, second);
    long file = CALL(openat, AT_FDCWD, rules.journal, O_WRONLY | O_APPEND | O_CLOEXEC);
    CALL(write, file, record, length < (int)sizeof record ? length + 1 : (int)sizeof record);
    CALL(close, file);
}

static struct timespec now(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time;
}

void note_miss(const char *path) {
    uint64_t name = hash(last_name(path));
    if (!misses || misses[name % MISSES].name == name) return;
    struct timespec time = now();
    misses[name % MISSES] = (struct miss){name, time.tv_sec, time.tv_nsec};
}

void note_made(const char *path) {
    uint64_t name = hash(last_name(path));
    if (!misses || misses[name % MISSES].name != name || is_below(path, "/dev/shm")) return;
    struct miss miss = misses[name % MISSES];
    misses[name % MISSES].name = 0;
    append('M', (struct timespec){miss.seconds, miss.nanoseconds}, path, "");
}

void note_read(const char *path) {
    static int count;
    if (count >= MOST_READS_NOTED || is_below(path, "/dev/shm")) return;
    count++;
    append('R', now(), path, "");
}

/* Have the supervisor stop the launch. */
long refuse(const char *what, const char *why) {
    append('N', now(), what, why);
    return -EROFS;
}
