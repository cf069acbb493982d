/* The entries of a folder, with the two layers merged. A visitor returns false to stop. */
#include "sandbox.h"

long each_entry(const char *folder, visit_entry *visit, void *context) {
    long file = CALL(openat, AT_FDCWD, folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC), size;
    if (file < 0) return file;
    char buffer[4096] __attribute__((aligned(8)));
    bool goes_on = true;
    while (goes_on && (size = CALL(getdents64, file, buffer, sizeof buffer)) > 0) {
        struct dirent64 *entry;
        for (long at = 0; goes_on && at < size; at += entry->d_reclen) {
            entry = (struct dirent64 *)(buffer + at);
            if (strcmp(entry->d_name, ".") && strcmp(entry->d_name, ".."))
                goes_on = visit(entry->d_name, entry->d_type, entry->d_ino, context);
        }
    }
    CALL(close, file);
    return size < 0 ? size : 0;
}

struct merge {
    const struct place *place;
    visit_entry *visit;
    void *context;
    bool upper_names[1024]; /* by hash, so that a million real files need no lookup each */
};

static bool is_in_upper(const struct merge *merge, const char *prefix, const char *name) {
    char path[LONGEST];
    return join(path, merge->place->upper, prefix, name) && mode_of(path);
}

static bool visit_upper(const char *name, unsigned char type, uint64_t inode, void *context) {
    struct merge *merge = context;
    bool is_marker = *name == MARKER;
    merge->upper_names[hash(name + is_marker) % sizeof merge->upper_names] = true;
    if (!is_marker) return merge->visit(name, type, inode, merge->context);
    if (name[1] == MARKER) return true; /* a draft */
    char marker[LONGEST], target[2];
    bool shows_a_file = join(marker, merge->place->upper, "/", name) &&
                        CALL(readlinkat, AT_FDCWD, marker, target, 2) > 0 && *target == '/';
    if (!shows_a_file || is_in_upper(merge, "/", name + 1)) return true;
    return merge->visit(name + 1, DT_UNKNOWN, inode, merge->context);
}

static bool visit_lower(const char *name, unsigned char type, uint64_t inode, void *context) {
    struct merge *merge = context;
    bool is_hidden =
        merge->upper_names[hash(name) % sizeof merge->upper_names] &&
        (is_in_upper(merge, "/", name) || is_in_upper(merge, (char[]){'/', MARKER, 0}, name));
    return is_hidden || merge->visit(name, type, inode, merge->context);
}

long each_shown_entry(const struct place *place, visit_entry *visit, void *context) {
    struct merge merge = {place, visit, context, {false}};
    long error = place->upper_mode ? each_entry(place->upper, visit_upper, &merge) : 0;
    if (error || !S_ISDIR(place->lower_mode)) return error;
    return each_entry(*place->path ? place->lower : "/", visit_lower, &merge);
}
