/* Every system call that can change a file, and how each is redirected. */
#include "sandbox.h"

const struct call calls[] = {
    {SYS_openat, OPEN, .folder = 1, .path = 2, .flags = 3},
    {SYS_mkdirat, MAKE, .folder = 1, .path = 2},
    {SYS_mknodat, MAKE, .folder = 1, .path = 2},
    {SYS_symlinkat, MAKE, .folder = 2, .path = 3},
    {SYS_unlinkat, REMOVE, .folder = 1, .path = 2, .flags = 3},
    {SYS_linkat, LINK, .folder = 1, .path = 2, .other_folder = 3, .other_path = 4, .flags = 5},
    {SYS_renameat2, RENAME, .folder = 1, .path = 2, .other_folder = 3, .other_path = 4, .flags = 5},
    {SYS_truncate, ALTER, .path = 1},
    {SYS_fchmodat, ALTER, .folder = 1, .path = 2},
    {SYS_fchownat, ALTER, .folder = 1, .path = 2, .flags = 5},
    {SYS_utimensat, ALTER, .folder = 1, .path = 2, .flags = 4},
    {SYS_setxattr, ALTER, .path = 1},
    {SYS_lsetxattr, ALTER, .path = 1, .keeps_links = true},
    {SYS_removexattr, ALTER, .path = 1},
    {SYS_lremovexattr, ALTER, .path = 1, .keeps_links = true},
    {SYS_fchmod, ALTER_OPEN, .folder = 1},
    {SYS_fchown, ALTER_OPEN, .folder = 1},
    {SYS_fsetxattr, ALTER_OPEN, .folder = 1},
    {SYS_fremovexattr, ALTER_OPEN, .folder = 1},
    {SYS_bind, BIND},
#ifdef SYS_renameat
    {SYS_renameat, RENAME, .folder = 1, .path = 2, .other_folder = 3, .other_path = 4},
#endif
#ifdef SYS_open /* the older calls, which newer processors do not have */
    {SYS_open, OPEN, .path = 1, .flags = 2},
    {SYS_creat, CREATE, .path = 1},
    {SYS_mkdir, MAKE, .path = 1},
    {SYS_mknod, MAKE, .path = 1},
    {SYS_symlink, MAKE, .path = 2},
    {SYS_unlink, REMOVE, .path = 1},
    {SYS_rmdir, REMOVE_FOLDER, .path = 1},
    {SYS_link, LINK, .path = 1, .other_path = 2},
    {SYS_rename, RENAME, .path = 1, .other_path = 2},
    {SYS_chmod, ALTER, .path = 1},
    {SYS_chown, ALTER, .path = 1},
    {SYS_lchown, ALTER, .path = 1, .keeps_links = true},
    {SYS_utime, ALTER, .path = 1},
    {SYS_utimes, ALTER, .path = 1},
    {SYS_futimesat, ALTER, .folder = 1, .path = 2},
#endif
};
const int call_count = sizeof calls / sizeof *calls;

const struct call *find_call(long number) {
    for (int n = 0; n < call_count; n++)
        if (calls[n].number == number) return &calls[n];
    return NULL;
}

bool follows_links(const struct call *call, int flags) {
    bool is_exclusive = (flags & O_CREAT) && (flags & O_EXCL);
    switch (call->action) {
    case OPEN: return !(flags & O_NOFOLLOW) && !is_exclusive;
    case CREATE: return true;
    case ALTER: return !call->keeps_links && !(flags & AT_SYMLINK_NOFOLLOW);
    case LINK: return flags & AT_SYMLINK_FOLLOW;
    default: return false;
    }
}

static bool makes_folder(long number) {
#ifdef SYS_mkdir
    if (number == SYS_mkdir) return true;
#endif
    return number == SYS_mkdirat;
}

/* A change through a descriptor goes ahead unless that is of a real, protected file. */
static long alter_open(pid_t caller, int descriptor) {
    char path[LONGEST];
    long error = path_of(caller, descriptor, path);
    if (error < 0) return error;
    bool is_protected = *path == '/' && without_upper(path) == path && !is_writable(path);
    return is_protected && mode_of(path) ? 0 : AS_ASKED;
}

static long make_or_alter(const struct call *call, const long arguments[5], struct place *place) {
    const char *target;
    if (makes_folder(call->number) && !strcmp(place->path, place->lower))
        place->is_direct |= leads_to_writable(place->path);
    if (place->is_direct && !place->is_diverted) return AS_ASKED;
    long error = (call->action == MAKE ? prepare_new : prepare_existing)(place, &target);
    if (!error && !target && call->number == SYS_truncate) return -EISDIR;
    if (error || !target) return error;
    long with[5];
    memcpy(with, arguments, sizeof with);
    with[call->path - 1] = (long)target; /* it is absolute, so the folder does not count */
    return unfiltered(call->number, with[0], with[1], with[2], with[3], with[4]);
}

#define ARGUMENT(position, otherwise) ((position) ? arguments[(position) - 1] : (otherwise))

__attribute__((noinline)) static long move_or_link(pid_t caller, const struct call *call,
                                                   const long arguments[5], struct place *from) {
    struct place to;
    const char *path = (const char *)arguments[call->other_path - 1];
    if (!path || !*path) return path ? -ENOENT : -EFAULT;
    long error = resolve(caller, ARGUMENT(call->other_folder, AT_FDCWD), path, false, &to);
    if (error) return error;
    if (from->is_direct && to.is_direct && !from->is_diverted && !to.is_diverted) return AS_ASKED;
    if (call->action == LINK) return link_entry(from, &to);
    return rename_entry(from, &to, ARGUMENT(call->flags, 0));
}

/* Do for `caller` what its call asks, in the upper layer. Pointers must be into our own memory. */
long redirect(pid_t caller, const struct call *call, const long arguments[5]) {
    if (call->action == BIND)
        return bind_socket(caller, arguments[0], (const void *)arguments[1], arguments[2]);
    int folder = ARGUMENT(call->folder, AT_FDCWD), flags = ARGUMENT(call->flags, 0);
    const char *path = (const char *)ARGUMENT(call->path, 0);
    if (call->action == ALTER_OPEN || (call->action == ALTER && call->folder && !(path && *path)))
        return alter_open(caller, folder);
    if (!path || !*path) return path ? -ENOENT : -EFAULT;
    struct place place;
    long error = resolve(caller, folder, path, follows_links(call, flags), &place);
    if (error) return error;
    switch (call->action) {
    case OPEN: return open_to_write(&place, flags, arguments[call->flags]);
    case CREATE: return open_to_write(&place, O_WRONLY | O_CREAT | O_TRUNC, arguments[1]);
    case REMOVE: return remove_entry(&place, flags & AT_REMOVEDIR);
    case REMOVE_FOLDER: return remove_entry(&place, true);
    case RENAME:
    case LINK: return move_or_link(caller, call, arguments, &place);
    default: return make_or_alter(call, arguments, &place);
    }
}

/* Make one of those calls in this process. */
long change(long number, long a, long b, long c, long d, long e) {
    if (!is_active()) {
        long result = syscall(number, a, b, c, d, e, 0L);
        return result < 0 ? -errno : result;
    }
    long result = redirect(0, find_call(number), (long[]){a, b, c, d, e});
    return result == AS_ASKED ? unfiltered(number, a, b, c, d, e) : result;
}
