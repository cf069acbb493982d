/* Finding what a path stands for in the rehearsal's view. */
#include "sandbox.h"

enum { MOST_LINKS = 40 };

mode_t mode_of(const char *path) {
    struct stat status;
    return CALL(newfstatat, AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW) ? 0 : status.st_mode;
}

static long read_link(const char *path, char *target) {
    long length = CALL(readlinkat, AT_FDCWD, path, target, LONGEST);
    if (length == LONGEST) return -ENAMETOOLONG;
    if (length >= 0) target[length] = 0;
    return length;
}

/* The path that the program knows, for one that the kernel has given. */
const char *without_upper(const char *path) {
    for (int n = 0; n < MOST_LAYERS && rules.layers[n].upper; n++)
        if (is_below(path, rules.layers[n].upper)) return path + strlen(rules.layers[n].upper);
    return path;
}

/* The kernel's path of a descriptor, or of the working directory. Caller 0 is this thread. */
long path_of(pid_t caller, int descriptor, char *path) {
    if (!caller && descriptor == AT_FDCWD) return CALL(getcwd, path, LONGEST);
    char link[64];
    int length = caller ? sprintf(link, "/proc/%d/", caller) : sprintf(link, "/proc/self/");
    if (descriptor == AT_FDCWD)
        strcpy(link + length, "cwd");
    else
        sprintf(link + length, "fd/%d", descriptor);
    return read_link(link, path) < 0 ? -EBADF : 0;
}

bool marker_of(const char *upper, char *marker) {
    const char *name = last_name(upper);
    memcpy(marker, upper, name - upper);
    marker[name - upper] = 0;
    return join(marker, marker, (char[]){MARKER, 0}, name);
}

void make_parents(char *path) {
    char *slash = strrchr(path, '/');
    if (slash == path) return;
    *slash = 0;
    if (CALL(mkdirat, AT_FDCWD, path, 0755) == -ENOENT) {
        make_parents(path);
        CALL(mkdirat, AT_FDCWD, path, 0755);
    }
    *slash = '/';
}

mode_t shown_mode(const struct place *place) {
    return place->upper_mode ? place->upper_mode : place->lower_mode;
}

/* The file to hand to the kernel for reading. A folder's path must tell later which name it was
 * opened by, so a real folder that is shown under another name is stood in for by an upper one. */
const char *shown_path(struct place *place) {
    if (!*place->path) return "/";
    if (!S_ISDIR(shown_mode(place))) return place->upper_mode ? place->upper : place->lower;
    if (S_ISDIR(place->lower_mode) && !strcmp(place->lower, place->path)) return place->lower;
    if (!place->upper_mode) {
        make_parents(place->upper);
        CALL(mkdirat, AT_FDCWD, place->upper, 0755);
        place->upper_mode = S_IFDIR | 0755;
    }
    return place->upper;
}

/* Move `place` from a folder to one of its entries. */
static long descend(struct place *place, const char *name, char *scratch) {
    bool has_upper = S_ISDIR(place->upper_mode), has_lower = S_ISDIR(place->lower_mode);
    if (!join(place->path, place->path, "/", name)) return -ENAMETOOLONG;
    if (!has_lower || !join(place->lower, place->lower, "/", name)) *place->lower = 0;
    int layer = 0;
    while (!is_below(place->path, rules.layers[layer].folder)) layer++;
    if (!join(place->upper, rules.layers[layer].upper, place->path, "")) return -ENAMETOOLONG;
    bool starts_layer = !strcmp(place->path, rules.layers[layer].folder);
    place->upper_mode = has_upper || starts_layer ? mode_of(place->upper) : 0;
    if (has_upper && is_name_marked(name) && marker_of(place->upper, scratch) &&
        read_link(scratch, place->lower) > 0) {
        place->is_diverted = true;
        if (!strcmp(place->lower, GONE)) *place->lower = 0;
    }
    place->lower_mode = *place->lower ? mode_of(place->lower) : 0;
    if (place->upper_mode && !(S_ISDIR(place->upper_mode) && S_ISDIR(place->lower_mode)))
        place->is_diverted = true;
    return 0;
}

/* Read a link. Returns 0 for one in /proc that stands for a pipe, a socket or a nameless file. */
static long follow_link(pid_t caller, struct place *place, char *target) {
    if (!is_below(place->path, "/proc")) return read_link(shown_path(place), target);
    if (caller && (!strcmp(place->path, "/proc/self") || !strcmp(place->path, "/proc/thread-self")))
        return sprintf(target, "%d", caller);
    struct stat status;
    long length = read_link(place->path, target);
    if (length < 0 || CALL(newfstatat, AT_FDCWD, place->path, &status, 0) < 0) return length;
    bool is_named = status.st_nlink && (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode));
    return is_named ? length : 0;
}

static void go_to_root(struct place *place) {
    *place->path = *place->lower = 0;
    place->upper_mode = place->lower_mode = S_IFDIR;
    for (int n = 0; n < MOST_LAYERS && rules.layers[n].upper; n++)
        strcpy(place->upper, rules.layers[n].upper); /* the last layer is the root's */
}

/* Look a path up as the kernel would. Its last part need not exist. */
long resolve(pid_t caller, int folder, const char *path, bool follow, struct place *place) {
    char pending[LONGEST] = "", scratch[LONGEST];
    place->is_diverted = false;
    if (*path != '/') {
        long error = path_of(caller, folder, pending);
        if (error < 0) return error;
        if (*pending != '/') return -ENOTDIR;
    }
    if (!join(pending, pending, *pending && *path ? "/" : "", path)) return -ENAMETOOLONG;
    char *rest = (char *)without_upper(pending);
    place->is_diverted = rest != pending;
    go_to_root(place);
    for (int links = 0; *(rest += strspn(rest, "/"));) {
        char *name = rest;
        rest += strcspn(rest, "/");
        bool has_slash = *rest;
        if (has_slash) *rest++ = 0;
        if (!shown_mode(place)) return -ENOENT;
        if (!S_ISDIR(shown_mode(place))) return -ENOTDIR;
        if (!strcmp(name, ".")) continue;
        *scratch = 0;
        if (strcmp(name, "..")) {
            long length = descend(place, name, scratch);
            if (length < 0) return length;
            bool is_link = S_ISLNK(shown_mode(place));
            if (has_slash && !is_link && shown_mode(place) && !S_ISDIR(shown_mode(place)))
                return -ENOTDIR;
            if (!is_link || !(follow || has_slash)) continue;
            if (++links > MOST_LINKS) return -ELOOP;
            if ((length = follow_link(caller, place, scratch)) < 0) return length;
            if (!length) continue;
        }
        /* Start again, from the parent of the link or of the folder. */
        char *slash = strrchr(place->path, '/');
        if (slash) *slash = 0;
        const char *base = *scratch == '/' ? "" : place->path;
        if (!join(place->upper, base, "/", without_upper(scratch)) ||
            !join(place->upper, place->upper, has_slash ? "/" : "", rest))
            return -ENAMETOOLONG;
        rest = strcpy(pending, place->upper);
        go_to_root(place);
    }
    place->is_direct = !strcmp(place->path, place->lower) && is_writable(place->path) &&
                       (!place->upper_mode || S_ISDIR(place->lower_mode));
    return 0;
}
