/* The C library's commonest ways to change a file. The filter would catch these too, more slowly.
 */
#include "sandbox.h"

#include <sys/mman.h>

#define CHANGE_(number, a, b, c, d, e, ...) \
    finish(change(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e)))
#define CHANGE(name, ...) CHANGE_(SYS_##name, __VA_ARGS__, 0, 0, 0, 0, 0)

EXPORT int mkdirat(int folder, const char *path, mode_t mode) {
    return CHANGE(mkdirat, folder, path, mode);
}

EXPORT int mkdir(const char *path, mode_t mode) { return CHANGE(mkdirat, AT_FDCWD, path, mode); }

EXPORT int unlinkat(int folder, const char *path, int flags) {
    return CHANGE(unlinkat, folder, path, flags);
}

EXPORT int unlink(const char *path) { return CHANGE(unlinkat, AT_FDCWD, path); }

EXPORT int rmdir(const char *path) { return CHANGE(unlinkat, AT_FDCWD, path, AT_REMOVEDIR); }

#ifdef SYS_renameat
EXPORT int rename(const char *from, const char *to) {
    return CHANGE(renameat, AT_FDCWD, from, AT_FDCWD, to);
}
#endif

EXPORT int link(const char *from, const char *to) {
    return CHANGE(linkat, AT_FDCWD, from, AT_FDCWD, to);
}

EXPORT int symlink(const char *target, const char *path) {
    return CHANGE(symlinkat, target, AT_FDCWD, path);
}

EXPORT int chmod(const char *path, mode_t mode) { return CHANGE(fchmodat, AT_FDCWD, path, mode); }

EXPORT int fchmod(int descriptor, mode_t mode) { return CHANGE(fchmod, descriptor, mode); }

EXPORT int utimensat(int folder, const char *path, const struct timespec times[2], int flags) {
    return CHANGE(utimensat, folder, path, times, flags);
}

/* Data loaders make a segment of shared memory for every batch. */

static bool segment_path(const char *name, char *path) {
    name += strspn(name, "/");
    return *name && !strchr(name, '/') && join(path, "/dev/shm/", name, "");
}

EXPORT int shm_open(const char *name, int flags, mode_t mode) {
    char path[LONGEST];
    if (!segment_path(name, path)) return finish(-EINVAL);
    return open(path, flags | O_NOFOLLOW | O_CLOEXEC, mode);
}

EXPORT int shm_unlink(const char *name) {
    char path[LONGEST];
    return segment_path(name, path) ? unlink(path) : finish(-ENOENT);
}
