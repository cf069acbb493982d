/* Making a change in the upper layer, and never to a protected file. */
#include "sandbox.h"

#include <sys/sendfile.h>
#include <sys/vfs.h>

#define NO_REPLACE 1 /* renameat2's flag */

static long rename_file(const char *from, const char *to) {
#ifdef SYS_renameat
    return CALL(renameat, AT_FDCWD, from, AT_FDCWD, to);
#else
    return CALL(renameat2, AT_FDCWD, from, AT_FDCWD, to);
#endif
}

/* A name beside `path` that no other thread of any node is likely to use. */
static bool draft_of(const char *path, char *draft) {
    int folder = last_name(path) - path;
    return snprintf(draft, LONGEST, "%.*s%c%c%lx-%lx", folder, path, MARKER, MARKER,
                    (long)hash(rules.journal), CALL(gettid, 0)) < LONGEST;
}

/* Fail as the real change would, if the user may not write in the folder. */
static long check_parent(struct place *place) {
    char *slash = strrchr(place->lower, '/');
    if (!slash || strcmp(place->lower, place->path)) return 0;
    *slash = 0;
    long error = CALL(faccessat, AT_FDCWD, *place->lower ? place->lower : "/", W_OK);
    *slash = '/';
    return error;
}

static void mark_lower(const struct place *place) {
    struct stat status;
    if (!CALL(newfstatat, AT_FDCWD, place->lower, &status, AT_SYMLINK_NOFOLLOW))
        mark_file(S_ISLNK(status.st_mode) ? NULL : &status);
}

/* Have the name show another real file, or GONE. */
static long set_marker(struct place *place, const char *target) {
    char marker[LONGEST], draft[LONGEST];
    if (!marker_of(place->upper, marker) || !draft_of(marker, draft)) return -ENAMETOOLONG;
    if (place->lower_mode) mark_lower(place);
    mark_name(last_name(place->path));
    make_parents(marker);
    long error = CALL(symlinkat, target, AT_FDCWD, draft);
    return error ? error : rename_file(draft, marker);
}

/* Show what an earlier launch prepared, as a real file that this one cannot change. */
EXPORT int expt_show(const char *path, const char *prepared) {
    struct place place;
    long error = resolve(0, AT_FDCWD, path, false, &place);
    if (error == -ENOENT && join(place.upper, place.upper, path + strlen(place.path), "")) {
        make_parents(place.upper);
        error = resolve(0, AT_FDCWD, path, false, &place);
    }
    return error || shown_mode(&place) ? error : set_marker(&place, prepared);
}

static long copy_bytes(int from, int to, off_t size) {
    struct statfs disk;
    if (!CALL(ioctl, to, 0x40049409 /* FICLONE */, from)) return 0;
    if (!CALL(fstatfs, to, &disk) && disk.f_blocks &&
        size / disk.f_bsize > (off_t)disk.f_bavail / 2)
        return -ENOSPC;
    long count;
    while ((count = CALL(sendfile, to, from, NULL, 1 << 30)) > 0 || count == -EINTR) continue;
    return count;
}

/* Copy a file to a new draft beside `to`. */
static long copy_to_draft(const char *from, const char *to, bool with_bytes, char *draft) {
    struct stat status;
    if (!draft_of(to, draft)) return -ENAMETOOLONG;
    long error = CALL(newfstatat, AT_FDCWD, from, &status, 0);
    long source = error || !with_bytes ? error : CALL(openat, AT_FDCWD, from, O_RDONLY | O_CLOEXEC);
    if (source < 0) return source;
    long copy = CALL(openat, AT_FDCWD, draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    error = copy < 0 ? copy : with_bytes ? copy_bytes(source, copy, status.st_size) : 0;
    /* It may be another user's file that this one can write through its group. */
    bool is_writable = !CALL(faccessat, AT_FDCWD, from, W_OK) && status.st_uid != geteuid();
    CALL(fchmod, copy, (status.st_mode & 0777) | (is_writable ? 0600 : 0));
    CALL(utimensat, copy, NULL, ((struct timespec[]){status.st_atim, status.st_mtim}));
    CALL(close, copy);
    if (with_bytes) CALL(close, source);
    if (error) CALL(unlinkat, AT_FDCWD, draft);
    return error;
}

static long copy_over(const char *from, const char *to) {
    char draft[LONGEST];
    long error = copy_to_draft(from, to, true, draft);
    return error ? error : rename_file(draft, to);
}

/* Give a real file a copy in the upper layer. Of two processes that race, both get the same. */
static long copy_up(struct place *place, bool with_bytes) {
    char draft[LONGEST];
    make_parents(place->upper);
    long error = copy_to_draft(place->lower, place->upper, with_bytes, draft);
    if (error == -ENOSPC || error == -EDQUOT)
        return refuse(place->path, " is opened for writing, and there is no room for a copy of it");
    if (error) return error;
    mark_lower(place);
    error = CALL(linkat, AT_FDCWD, draft, AT_FDCWD, place->upper);
    if (error && error != -EEXIST) return rename_file(draft, place->upper); /* no hard links here */
    return CALL(unlinkat, AT_FDCWD, draft);
}

/* Give the path at which to make a new entry. */
long prepare_new(struct place *place, const char **target) {
    if (shown_mode(place)) return -EEXIST;
    *target = place->is_direct ? place->path : place->upper;
    if (place->is_direct) return 0;
    long error = check_parent(place);
    if (error) return error;
    make_parents(place->upper);
    note_made(place->path);
    return 0;
}

/* Give the path at which to change a file's size, mode, owner, times or attributes. It is null for
 * a real folder, link or device, whose change is dropped. */
long prepare_existing(struct place *place, const char **target) {
    if (!shown_mode(place)) return -ENOENT;
    *target = place->is_direct ? place->path : place->upper;
    if (place->is_direct || (place->upper_mode && !S_ISDIR(place->lower_mode))) return 0;
    if (S_ISREG(shown_mode(place))) return place->upper_mode ? 0 : copy_up(place, true);
    *target = NULL;
    return 0;
}

long open_to_write(struct place *place, int flags, mode_t mode) {
    const char *target = place->upper;
    long error = 0;
    bool is_nameless = (flags & O_TMPFILE) == O_TMPFILE;
    if (is_nameless && S_ISDIR(shown_mode(place)) && !place->is_direct) {
        make_parents(place->upper);
        CALL(mkdirat, AT_FDCWD, place->upper, 0755);
        error = place->lower_mode ? CALL(faccessat, AT_FDCWD, shown_path(place), W_OK) : 0;
    } else if (place->is_direct || (place->lower_mode && !S_ISREG(shown_mode(place)))) {
        if (!place->is_diverted) return AS_ASKED;
        target = place->is_direct ? place->path : shown_path(place);
    } else if (!shown_mode(place)) {
        error = flags & O_CREAT ? prepare_new(place, &target) : -ENOENT;
    } else if ((flags & O_CREAT) && (flags & O_EXCL)) {
        error = -EEXIST;
    } else if (!place->upper_mode) {
        if (flags & (O_ACCMODE | O_TRUNC)) error = CALL(faccessat, AT_FDCWD, place->lower, W_OK);
        if (!error) error = copy_up(place, !(flags & O_TRUNC));
    }
    /* Only an entry that is known not to be a link is opened in the upper layer. */
    int keeps_links = target == place->upper ? O_NOFOLLOW : 0;
    return error ? error : CALL(openat, AT_FDCWD, target, flags | keeps_links, mode);
}

static bool note_entry(const char *name, unsigned char type, uint64_t inode, void *found) {
    *(bool *)found = true;
    return false;
}

static bool remove_marker(const char *name, unsigned char type, uint64_t inode, void *folder) {
    char path[LONGEST];
    if (*name == MARKER && join(path, folder, "/", name)) CALL(unlinkat, AT_FDCWD, path);
    return true;
}

/* Check that an entry could be removed or replaced, and clear an upper folder of its markers. */
static long make_removable(struct place *place, bool is_folder) {
    if (!S_ISDIR(shown_mode(place))) return is_folder ? -ENOTDIR : check_parent(place);
    if (!is_folder) return -EISDIR;
    if (!*place->path) return -EBUSY;
    bool has_entries = false;
    long error = check_parent(place);
    if (!error) error = each_shown_entry(place, note_entry, &has_entries);
    if (error || has_entries) return error ? error : -ENOTEMPTY;
    if (place->lower_mode && (error = set_marker(place, GONE))) return error;
    return place->upper_mode ? each_entry(place->upper, remove_marker, place->upper) : 0;
}

long remove_entry(struct place *place, bool is_folder) {
    int flags = is_folder ? AT_REMOVEDIR : 0;
    if (place->is_direct) return CALL(unlinkat, AT_FDCWD, place->path, flags);
    if (!shown_mode(place)) return -ENOENT;
    long error = make_removable(place, is_folder);
    if (!error && place->lower_mode && !is_folder) error = set_marker(place, GONE);
    return error || !place->upper_mode ? error : CALL(unlinkat, AT_FDCWD, place->upper, flags);
}

/* A rename between a protected and a writable path, which moves the bytes themselves. */
static long move_across(struct place *from, struct place *to) {
    const char *source = from->is_direct ? from->path : shown_path(from);
    const char *target = to->is_direct ? to->path : to->upper;
    bool can_move = from->is_direct || (from->upper_mode && !S_ISDIR(from->lower_mode));
    long error = can_move ? rename_file(source, target) : -EXDEV;
    if (error == -EXDEV && S_ISREG(shown_mode(from))) {
        error = copy_over(source, target);
        return error ? error : remove_entry(from, false);
    }
    return error || from->is_direct || !from->lower_mode ? error : set_marker(from, GONE);
}

/* A real file or folder is not copied: its new name gets a marker that shows it. */
long rename_entry(struct place *from, struct place *to, unsigned flags) {
    bool is_folder = S_ISDIR(shown_mode(from));
    if (from->is_direct && to->is_direct)
        return flags ? CALL(renameat2, AT_FDCWD, from->path, AT_FDCWD, to->path, flags)
                     : rename_file(from->path, to->path);
    if (!shown_mode(from)) return -ENOENT;
    if (flags & ~NO_REPLACE) return -EINVAL;
    if (flags && shown_mode(to)) return -EEXIST;
    if (!strcmp(from->path, to->path)) return 0;
    if (is_folder && is_below(to->path, from->path)) return -EINVAL;
    long error = check_parent(from);
    if (!error && !to->is_direct)
        error = shown_mode(to) ? make_removable(to, is_folder) : check_parent(to);
    if (error) return error;
    if (!to->is_direct) make_parents(to->upper);
    if (!to->is_direct && !shown_mode(to)) note_made(to->path);

    bool moves_lower = from->lower_mode && (!from->upper_mode || is_folder);
    if (from->is_direct || to->is_direct) {
        error = move_across(from, to);
        return error || to->is_direct || !to->lower_mode ? error : set_marker(to, GONE);
    }
    if (from->upper_mode && (error = rename_file(from->upper, to->upper))) return error;
    if (moves_lower && is_folder) mark_file(NULL);
    if (moves_lower || to->lower_mode) error = set_marker(to, moves_lower ? from->lower : GONE);
    if (!error && !from->upper_mode && to->upper_mode)
        error = CALL(unlinkat, AT_FDCWD, to->upper, is_folder ? AT_REMOVEDIR : 0);
    return error || !from->lower_mode ? error : set_marker(from, GONE);
}

/* A second name for a real file would let writes reach it, so it names a copy. */
long link_entry(struct place *from, struct place *to) {
    const char *source = from->is_direct ? from->path : from->upper, *target;
    if (!shown_mode(from)) return -ENOENT;
    if (S_ISDIR(shown_mode(from))) return -EPERM;
    long error = prepare_new(to, &target);
    if (error) return error;
    bool is_nameless = is_below(from->path, "/proc");
    if (!from->is_direct && !from->upper_mode) {
        if (!to->is_direct) return set_marker(to, from->lower);
        return S_ISREG(from->lower_mode) ? copy_over(from->lower, target) : -EXDEV;
    }
    error = CALL(linkat, AT_FDCWD, source, AT_FDCWD, target, is_nameless ? AT_SYMLINK_FOLLOW : 0);
    bool is_our_doing = error == -EXDEV && from->is_direct != to->is_direct;
    return is_our_doing && (is_nameless || S_ISREG(shown_mode(from))) ? copy_over(source, target)
                                                                      : error;
}
