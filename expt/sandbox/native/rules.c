/* Starting up: the rules file that expt wrote for this rank, and what follows from it. */
#include "sandbox.h"

#include <sys/mman.h>

struct rules rules;
static enum { UNKNOWN, OFF, ON } state;

/* The file holds strings that end in NUL, each of which starts with a letter for its kind. */
EXPORT int expt_load(const char *file) {
    struct stat status;
    long descriptor = CALL(openat, AT_FDCWD, file, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0 || CALL(fstat, descriptor, &status) < 0) return -1;
    static char text[1 << 16];
    long size = CALL(read, descriptor, text, sizeof text - 1);
    CALL(close, descriptor);
    if (size != status.st_size) return -1;
    int layers = 0, writable = 0;
    for (char *entry = text; entry < text + size; entry += strlen(entry) + 1) {
        const char *value = entry + 1;
        if (*entry == 'R') rules.file = value;
        if (*entry == 'P') rules.library = value;
        if (*entry == 'J') rules.journal = value;
        if (*entry == 'M') rules.marks_file = value;
        if (*entry == 'L') rules.local = value;
        if (*entry == 'F' && layers < MOST_LAYERS) rules.layers[layers].folder = value;
        if (*entry == 'U' && layers < MOST_LAYERS) rules.layers[layers++].upper = value;
        if (*entry == 'W' && writable < MOST_WRITABLE) rules.writable[writable++] = value;
    }
    open_marks();
    open_misses();
    return 0;
}

/* Start to redirect in a process that has loaded the rules, and was not started with them. */
EXPORT void expt_activate(void) {
    state = ON;
    ensure_filter();
}

/* Another library's constructor may call us before ours has run. */
bool is_active(void) {
    if (state == UNKNOWN) {
        int saved = errno;
        state = OFF;
        const char *file = getenv(RULES_VARIABLE);
        if (file && expt_load(file) < 0) {
            static const char text[] = "expt: this rehearsal is over, or its folder is not here.\n";
            CALL(write, 2, text, sizeof text - 1);
            _exit(127);
        }
        if (file) expt_activate();
        errno = saved;
    }
    return state == ON;
}

__attribute__((constructor)) static void start(int count, char **arguments) {
    if (is_active()) check_program(count, arguments);
}

bool is_below(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return !strncmp(path, folder, length) && (path[length] == '/' || !path[length]);
}

static bool is_installed_bytecode(const char *path) {
    const char *library = strstr(path, "/lib/python3");
    return library && strstr(library, "/__pycache__");
}

bool is_writable(const char *path) {
    for (const char *const *folder = rules.writable; *folder; folder++)
        if (is_below(path, *folder)) return true;
    if (is_below(path, "/dev")) return !is_below(path, "/dev/shm");
    return is_below(path, "/proc") || is_below(path, "/sys") || is_installed_bytecode(path);
}

/* Whether a writable path lies below this one, which must then really be made if it is missing. */
bool leads_to_writable(const char *path) {
    for (const char *const *folder = rules.writable; *folder; folder++)
        if (is_below(*folder, path)) return true;
    return false;
}

/* Write three strings, one after the other, to LONGEST bytes. `first` may be `out` itself. */
bool join(char *out, const char *first, const char *second, const char *third) {
    size_t a = strlen(first), b = strlen(second), c = strlen(third);
    if (a + b + c >= LONGEST) return false;
    memmove(out + a + b, third, c + 1);
    memmove(out + a, second, b);
    memmove(out, first, a);
    return true;
}

const char *last_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* FNV-1a. */
uint64_t hash(const char *text) {
    uint64_t sum = 0xcbf29ce484222325;
    while (*text) sum = (sum ^ (unsigned char)*text++) * 0x100000001b3;
    return sum;
}

/* A result in the C library's convention. */
long finish(long result) {
    if (result >= 0) return result;
    errno = -result;
    return -1;
}
