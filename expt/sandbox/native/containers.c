/* A process in a container, where paths mean other files and this library is not loaded.
 *
 * Its writes cannot be redirected. Those that stay inside the container or a writable folder go
 * ahead, and any other stops the launch.
 */
#include "sandbox.h"

#include <sys/sysmacros.h>

#define OPENAT2 437
#define IN_ROOT 0x10

static bool is_same_file(const char *first, const char *second) {
    struct stat a, b;
    return !CALL(newfstatat, AT_FDCWD, first, &a) && !CALL(newfstatat, AT_FDCWD, second, &b) &&
           a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

bool is_in_container(pid_t caller) {
    char mounts[64], root[64];
    sprintf(mounts, "/proc/%d/ns/mnt", caller);
    sprintf(root, "/proc/%d/root", caller);
    return !is_same_file(mounts, "/proc/self/ns/mnt") || !is_same_file(root, "/");
}

/* Open a path as the caller would find it, without reading or changing anything. */
static long open_in_root(pid_t caller, const char *path, bool follow) {
    char root[64];
    sprintf(root, "/proc/%d/root", caller);
    uint64_t how[] = {O_PATH | O_CLOEXEC | (follow ? 0 : O_NOFOLLOW), 0, IN_ROOT};
    long folder = CALL(openat, AT_FDCWD, root, O_PATH | O_CLOEXEC);
    long file = CALL_(OPENAT2, folder, path, how, sizeof how, 0);
    CALL(close, folder);
    return file;
}

/* Find in a mount table the line of a mount, or of any with this device, and read two of its paths:
 * the folder of the device that is mounted, and where. */
static bool find_mount(FILE *table, int mount, dev_t *device, char *folder, char *point) {
    char line[3 * LONGEST];
    int id;
    unsigned major, minor;
    while (table && fgets(line, sizeof line, table))
        if (sscanf(line, "%d %*d %u:%u %2047s %2047s", &id, &major, &minor, folder, point) == 5 &&
            (mount ? id == mount : makedev(major, minor) == *device)) {
            *device = makedev(major, minor);
            if (!folder[1]) *folder = 0;
            if (!point[1]) *point = 0;
            return true;
        }
    return false;
}

static int mount_of(int file) {
    char line[128];
    int mount = 0;
    sprintf(line, "/proc/self/fdinfo/%d", file);
    FILE *facts = fopen(line, "re");
    while (facts && !mount && fgets(line, sizeof line, facts)) sscanf(line, "mnt_id: %d", &mount);
    if (facts) fclose(facts);
    return mount;
}

/* Whether `name` in an open folder, or with "" the open file, is one of the machine's protected
 * files. Its path outside the container, or failing that inside, goes to `outside`. */
static bool is_protected(pid_t caller, int file, const char *name, char *outside) {
    char inside[LONGEST], folder[LONGEST], point[LONGEST], on_device[LONGEST];
    struct stat status;
    dev_t device;
    if (CALL(fstat, file, &status) || path_of(0, file, inside) < 0) return true;
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)) return false;
    join(outside, inside, *name ? "/" : "", name);
    sprintf(folder, "/proc/%d/mountinfo", caller);
    FILE *theirs = fopen(folder, "re");
    bool is_found = find_mount(theirs, mount_of(file), &device, folder, point);
    if (theirs) fclose(theirs);
    if (!is_found || !is_below(inside, point)) return true;
    join(on_device, folder, outside + strlen(point), "");
    bool is_shared = false, is_allowed = false;
    FILE *ours = fopen("/proc/self/mountinfo", "re");
    while (!is_allowed && find_mount(ours, 0, &device, folder, point)) {
        is_shared = true;
        if (is_below(on_device, folder) && join(outside, point, on_device + strlen(folder), ""))
            is_allowed = is_writable(outside) || without_upper(outside) != outside;
    }
    if (ours) fclose(ours);
    return is_shared && !is_allowed;
}

static long judge_path(pid_t caller, int folder, const char *name, bool follow, bool must_be_new) {
    char path[LONGEST] = "", outside[LONGEST] = "a file";
    if (*name != '/' && path_of(caller, folder, path) < 0) return -EBADF;
    if (*name != '/' && *path != '/') return AS_ASKED; /* a pipe or a socket */
    if (!join(path, path, *path && *name ? "/" : "", name)) return -ENAMETOOLONG;
    bool is_own =
        is_below(path, "/proc") || is_below(path, "/dev/fd") || !strncmp(path, "/dev/std", 8);
    if (is_own) return AS_ASKED;
    for (size_t end = strlen(path); end > 1 && path[end - 1] == '/';) path[--end] = 0;
    long file = open_in_root(caller, path, follow);
    struct stat status;
    bool exists = file >= 0,
         is_link = exists && !CALL(fstat, file, &status) && S_ISLNK(status.st_mode);
    name = "";
    if (!exists || is_link) {
        CALL(close, file);
        char *slash = strrchr(path, '/');
        name = slash + 1, *slash = 0;
        if ((file = open_in_root(caller, *path ? path : "/", true)) < 0) return file;
    }
    bool is_refused = is_protected(caller, file, name, outside);
    CALL(close, file);
    if (!is_refused) return AS_ASKED;
    if (exists && must_be_new) return -EEXIST;
    return refuse(outside,
                  " would be changed from inside a container, where it cannot be redirected");
}

long judge_in_container(pid_t caller, const struct call *call, const long arguments[5]) {
    if (call->action == BIND) return AS_ASKED;
    int folder = call->folder ? arguments[call->folder - 1] : AT_FDCWD;
    int flags = call->flags ? arguments[call->flags - 1] : 0;
    const char *path = call->path ? (const char *)arguments[call->path - 1] : NULL;
    long verdict = judge_path(caller, folder, path ? path : "", follows_links(call, flags),
                              call->action == MAKE);
    if (verdict != AS_ASKED || !call->other_path) return verdict;
    folder = call->other_folder ? arguments[call->other_folder - 1] : AT_FDCWD;
    path = (const char *)arguments[call->other_path - 1];
    return path ? judge_path(caller, folder, path, false, false) : -EFAULT;
}
