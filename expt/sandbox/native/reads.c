/* The C library's ways to open and inspect a file, changed so that a program sees its own writes.
 *
 * Each first tries the real file, which is nearly always the answer, and looks a path up in the
 * layers only if that file is missing or marked.
 */
#include "sandbox.h"

#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

static bool may_be_elsewhere(long error) {
    return error == -ENOENT || error == -ENOTDIR || (error < 0 && has_marked_files());
}

/* Replace `*path` by the file that it stands for, which is then in `buffer`. */
__attribute__((noinline)) static long look_up(int folder, const char **path, bool follow,
                                              char *buffer) {
    struct place place;
    if (!*path || !**path || !is_active()) return 0;
    long error = resolve(0, folder, *path, follow, &place);
    if (!error && !shown_mode(&place)) error = -ENOENT;
    if (error == -ENOENT) note_miss(*path);
    if (error == -ENAMETOOLONG || error == -EBADF || !place.is_diverted) return 0;
    if (!error) *path = strcpy(buffer, shown_path(&place));
    return error;
}

__attribute__((noinline)) static long stat_slowly(int folder, const char *path, struct stat *status,
                                                  int flags) {
    char buffer[LONGEST];
    long error = look_up(folder, &path, !(flags & AT_SYMLINK_NOFOLLOW), buffer);
    return error ? error : CALL(newfstatat, folder, path, status, flags);
}

static bool is_answer(long error, const struct stat *status) {
    return !is_active() || (error ? !may_be_elsewhere(error) : !is_file_marked(status->st_ino));
}

/* As `look_up`, for a caller that has not tried the real file. */
long to_read(int folder, const char **path, bool follow, char *buffer) {
    struct stat status;
    if (!is_active()) return 0;
    long error = CALL(newfstatat, folder, *path, &status, follow ? 0 : AT_SYMLINK_NOFOLLOW);
    return is_answer(error, &status) ? 0 : look_up(folder, path, follow, buffer);
}

__attribute__((noinline)) static long open_slowly(int folder, const char *path, int flags) {
    char buffer[LONGEST];
    long error = look_up(folder, &path, !(flags & O_NOFOLLOW), buffer);
    if (error) return error;
    if (path == buffer && without_upper(path) != path) note_read(without_upper(path));
    return CALL(openat, folder, path, flags);
}

static int open_file(int folder, const char *path, int flags, mode_t mode) {
    if (flags & WRITING) return finish(change(SYS_openat, folder, (long)path, flags, mode, 0));
    long file = CALL(openat, folder, path, flags);
    if (!is_active() || (file < 0 ? !may_be_elsewhere(file) : !has_marked_files()))
        return finish(file);
    if (file >= 0) {
        struct stat status;
        if (!CALL(fstat, file, &status) && !is_file_marked(status.st_ino)) return file;
        CALL(close, file);
    }
    return finish(open_slowly(folder, path, flags));
}

#define MODE(flags)                                                   \
    ({                                                                \
        va_list rest;                                                 \
        va_start(rest, flags);                                        \
        bool has_mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE; \
        mode_t mode = has_mode ? va_arg(rest, mode_t) : 0;            \
        va_end(rest);                                                 \
        mode;                                                         \
    })

EXPORT int open(const char *path, int flags, ...) {
    return open_file(AT_FDCWD, path, flags, MODE(flags));
}

EXPORT int openat(int folder, const char *path, int flags, ...) {
    return open_file(folder, path, flags, MODE(flags));
}

ALIAS(open64, open);
ALIAS(__open_2, open);
ALIAS(__open64_2, open);
ALIAS(openat64, openat);
ALIAS(__openat_2, openat);
ALIAS(__openat64_2, openat);

EXPORT FILE *fopen(const char *path, const char *mode) {
    if (!is_active() || !*mode || !strchr("rwa", *mode)) return NEXT(fopen)(path, mode);
    size_t letters = strcspn(mode, ",");
    int flags = *mode == 'r' ? 0 : O_CREAT | (*mode == 'w' ? O_TRUNC : O_APPEND);
    flags |= memchr(mode, '+', letters) ? O_RDWR : *mode == 'r' ? O_RDONLY : O_WRONLY;
    if (memchr(mode, 'e', letters)) flags |= O_CLOEXEC;
    if (memchr(mode, 'x', letters)) flags |= O_EXCL;
    int file = open_file(AT_FDCWD, path, flags, 0666);
    if (file < 0) return NULL;
    if (*mode == 'a' && (flags & O_WRONLY)) CALL(lseek, file, 0, SEEK_END);
    FILE *stream = fdopen(file, mode);
    if (!stream) CALL(close, file);
    return stream;
}

ALIAS(fopen64, fopen);

static int stat_file(int folder, const char *path, struct stat *status, int flags) {
    long error = CALL(newfstatat, folder, path, status, flags);
    return finish(is_answer(error, status) ? error : stat_slowly(folder, path, status, flags));
}

/* A C library before 2.33 has only the names with a version, and defines the others inline. */

EXPORT int __xstat(int version, const char *path, struct stat *status) {
    return stat_file(AT_FDCWD, path, status, 0);
}

EXPORT int __lxstat(int version, const char *path, struct stat *status) {
    return stat_file(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}

EXPORT int __fxstatat(int version, int folder, const char *path, struct stat *status, int flags) {
    return stat_file(folder, path, status, flags);
}

ALIAS(__xstat64, __xstat);
ALIAS(__lxstat64, __lxstat);
ALIAS(__fxstatat64, __fxstatat);

#if __GLIBC_PREREQ(2, 33)
EXPORT int stat(const char *path, struct stat *status) {
    return stat_file(AT_FDCWD, path, status, 0);
}

EXPORT int lstat(const char *path, struct stat *status) {
    return stat_file(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}

EXPORT int fstatat(int folder, const char *path, struct stat *status, int flags) {
    return stat_file(folder, path, status, flags);
}

ALIAS(stat64, stat);
ALIAS(lstat64, lstat);
ALIAS(fstatat64, fstatat);
#endif

/* The body of a function that reads `path`, which `call` then finds replaced. */
#define READING(folder, follow, call)                      \
    {                                                      \
        char buffer[LONGEST];                              \
        long error = to_read(folder, &path, follow, buffer); \
        return error ? finish(error) : call;               \
    }
#define FOLLOWS(flags) (!((flags) & AT_SYMLINK_NOFOLLOW))

#if __GLIBC_PREREQ(2, 28)
EXPORT int statx(int folder, const char *path, int flags, unsigned mask, struct statx *status)
    READING(folder, FOLLOWS(flags), NEXT(statx)(folder, path, flags, mask, status))
#endif
EXPORT int access(const char *path, int mode)
    READING(AT_FDCWD, true, finish(CALL(faccessat, AT_FDCWD, path, mode)))
EXPORT int eaccess(const char *path, int mode) READING(AT_FDCWD, true, NEXT(eaccess)(path, mode))
EXPORT int faccessat(int folder, const char *path, int mode, int flags)
    READING(folder, FOLLOWS(flags), NEXT(faccessat)(folder, path, mode, flags))
EXPORT ssize_t readlink(const char *path, char *target, size_t size)
    READING(AT_FDCWD, false, finish(CALL(readlinkat, AT_FDCWD, path, target, size)))
EXPORT ssize_t readlinkat(int folder, const char *path, char *target, size_t size)
    READING(folder, false, finish(CALL(readlinkat, folder, path, target, size)))
EXPORT int chdir(const char *path) READING(AT_FDCWD, true, finish(CALL(chdir, path)))
EXPORT int statfs(const char *path, struct statfs *disk)
    READING(AT_FDCWD, true, finish(CALL(statfs, path, disk)))
EXPORT int statvfs(const char *path, struct statvfs *disk)
    READING(AT_FDCWD, true, NEXT(statvfs)(path, disk))
EXPORT long pathconf(const char *path, int name) READING(AT_FDCWD, true, NEXT(pathconf)(path, name))
EXPORT ssize_t getxattr(const char *path, const char *name, void *value, size_t size)
    READING(AT_FDCWD, true, finish(CALL(getxattr, path, name, value, size)))
EXPORT ssize_t lgetxattr(const char *path, const char *name, void *value, size_t size)
    READING(AT_FDCWD, false, finish(CALL(lgetxattr, path, name, value, size)))
EXPORT ssize_t listxattr(const char *path, char *names, size_t size)
    READING(AT_FDCWD, true, finish(CALL(listxattr, path, names, size)))
EXPORT ssize_t llistxattr(const char *path, char *names, size_t size)
    READING(AT_FDCWD, false, finish(CALL(llistxattr, path, names, size)))

ALIAS(euidaccess, eaccess);
ALIAS(__readlink_chk, readlink);
ALIAS(__readlinkat_chk, readlinkat);
ALIAS(statfs64, statfs);
ALIAS(statvfs64, statvfs);

EXPORT FILE *freopen(const char *path, const char *mode, FILE *stream) {
    char buffer[LONGEST];
    bool only_reads = *mode == 'r' && !strchr(mode, '+');
    if (path && only_reads && to_read(AT_FDCWD, &path, true, buffer)) path = "";
    return NEXT(freopen)(path, mode, stream);
}

ALIAS(freopen64, freopen);

EXPORT char *getcwd(char *buffer, size_t size) {
    char path[LONGEST];
    if (!is_active() || path_of(0, AT_FDCWD, path) < 0 || without_upper(path) == path)
        return NEXT(getcwd)(buffer, size);
    const char *shown = *without_upper(path) ? without_upper(path) : "/";
    if (!buffer && !(buffer = malloc(size = size ? size : LONGEST))) return NULL;
    if (strlen(shown) < size) return strcpy(buffer, shown);
    errno = ERANGE;
    return NULL;
}

ALIAS(__getcwd_chk, getcwd);

EXPORT char *realpath(const char *path, char *resolved) {
    struct place place;
    long error = is_active() && *path ? resolve(0, AT_FDCWD, path, true, &place) : -ENAMETOOLONG;
    if (error == -ENAMETOOLONG || !place.is_diverted) {
        char whole[PATH_MAX]; /* the oldest version of the function needs a buffer */
        char *found = NEXT(realpath)(path, resolved ? resolved : whole);
        return found && !resolved ? strdup(found) : found;
    }
    if (finish(error ? error : shown_mode(&place) ? 0 : -ENOENT)) return NULL;
    const char *found = *place.path ? place.path : "/";
    return resolved ? strcpy(resolved, found) : strdup(found);
}

ALIAS(__realpath_chk, realpath);
