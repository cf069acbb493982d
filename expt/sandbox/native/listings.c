/* The C library's ways to list a folder. One that has an upper layer is listed from a snapshot. */
#include "sandbox.h"

#include <glob.h>
#include <stddef.h>

enum { MOST_OPEN = 4096 };

static struct listing {
    DIR *stream; /* null while the slot is free */
    char *entries;
    size_t size, capacity, position;
} listings[MOST_OPEN];
static int slots_used;

static struct listing *listing_of(DIR *stream) {
    for (int n = 0; n < __atomic_load_n(&slots_used, __ATOMIC_ACQUIRE); n++)
        if (listings[n].stream == stream) return &listings[n];
    return NULL;
}

/* Without a lock, which a fork could copy while it is held. */
static struct listing *take_slot(DIR *stream) {
    for (int n = 0; n < MOST_OPEN; n++) {
        if (!__sync_bool_compare_and_swap(&listings[n].stream, NULL, stream)) continue;
        for (int used; (used = slots_used) <= n;)
            __sync_bool_compare_and_swap(&slots_used, used, n + 1);
        return &listings[n];
    }
    return NULL;
}

static bool add_entry(const char *name, unsigned char type, uint64_t inode, void *context) {
    struct listing *listing = context;
    size_t length = (offsetof(struct dirent, d_name) + strlen(name) + 8) & ~7UL;
    if (listing->size + sizeof(struct dirent) > listing->capacity) {
        size_t capacity = 2 * listing->capacity + 4096;
        char *larger = realloc(listing->entries, capacity);
        if (!larger) return false;
        listing->entries = larger, listing->capacity = capacity;
    }
    struct dirent *entry = (struct dirent *)(listing->entries + listing->size);
    entry->d_ino = inode, entry->d_type = type, entry->d_reclen = length;
    entry->d_off = listing->size += length;
    strcpy(entry->d_name, name);
    return true;
}

static DIR *with_snapshot(DIR *stream) {
    struct place place;
    if (!stream || !is_active() || resolve(0, dirfd(stream), "", true, &place) || !place.upper_mode)
        return stream;
    struct listing *listing = listing_of(stream);
    if (!listing && !(listing = take_slot(stream))) return stream;
    listing->size = listing->position = 0;
    add_entry(".", DT_DIR, 1, listing);
    add_entry("..", DT_DIR, 1, listing);
    each_shown_entry(&place, add_entry, listing);
    return stream;
}

EXPORT DIR *opendir(const char *path) {
    char buffer[LONGEST];
    if (finish(to_read(AT_FDCWD, &path, true, buffer))) return NULL;
    return with_snapshot(NEXT(opendir)(path));
}

EXPORT DIR *fdopendir(int descriptor) { return with_snapshot(NEXT(fdopendir)(descriptor)); }

EXPORT void rewinddir(DIR *stream) {
    NEXT(rewinddir)(stream);
    with_snapshot(stream);
}

EXPORT struct dirent *readdir(DIR *stream) {
    struct listing *listing = listing_of(stream);
    if (!listing) return NEXT(readdir)(stream);
    if (listing->position >= listing->size) return NULL;
    struct dirent *entry = (struct dirent *)(listing->entries + listing->position);
    listing->position += entry->d_reclen;
    return entry;
}

EXPORT int readdir_r(DIR *stream, struct dirent *entry, struct dirent **result) {
    errno = 0;
    struct dirent *found = readdir(stream);
    size_t size = found ? offsetof(struct dirent, d_name) + strlen(found->d_name) + 1 : 0;
    *result = found ? memcpy(entry, found, size) : NULL;
    return errno;
}

EXPORT int closedir(DIR *stream) {
    struct listing *listing = listing_of(stream);
    if (listing) {
        free(listing->entries);
        listing->entries = NULL, listing->capacity = 0;
        __atomic_store_n(&listing->stream, NULL, __ATOMIC_RELEASE);
    }
    return NEXT(closedir)(stream);
}

/* These two would use the C library's own listing. */

EXPORT int scandir(const char *path, struct dirent ***found, int (*keep)(const struct dirent *),
                   int (*compare)(const struct dirent **, const struct dirent **)) {
    DIR *stream = opendir(path);
    if (!stream) return -1;
    if (!listing_of(stream)) {
        closedir(stream);
        return NEXT(scandir)(path, found, keep, compare);
    }
    int count = 0;
    struct dirent **entries = malloc(listing_of(stream)->size), *entry;
    while (entries && (entry = readdir(stream)))
        if ((!keep || keep(entry)) && (entries[count] = malloc(entry->d_reclen)))
            memcpy(entries[count++], entry, entry->d_reclen);
    closedir(stream);
    if (!entries) return finish(-ENOMEM);
    if (compare) qsort(entries, count, sizeof *entries, (__compar_fn_t)compare);
    *found = entries;
    return count;
}

EXPORT int glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found) {
    if (is_active() && !(flags & GLOB_ALTDIRFUNC)) {
        found->gl_opendir = (void *)opendir, found->gl_closedir = (void *)closedir;
        found->gl_readdir = (void *)readdir, found->gl_stat = stat, found->gl_lstat = lstat;
        flags |= GLOB_ALTDIRFUNC;
    }
    return NEXT(glob)(pattern, flags, on_error, found);
}

ALIAS(readdir64, readdir);
ALIAS(readdir64_r, readdir_r);
ALIAS(scandir64, scandir);
ALIAS(glob64, glob);
