/* Which real files may have been replaced, and which names may have a marker.
 *
 * This keeps reading fast: a real file that is not marked is what the program should see, whatever
 * path led to it. All processes of a launch map the same file, with one byte for each hash value.
 */
#include "sandbox.h"

#include <sys/mman.h>

enum { ANY_FILE, EVERY_FILE, FIRST_HASHED, SIZE = 1 << 16 };

/* Null where the file cannot be mapped. Everything then counts as marked. */
static const volatile char *marks;

void open_marks(void) {
    long file = CALL(openat, AT_FDCWD, rules.marks_file, O_RDONLY | O_CLOEXEC);
    void *mapped = mmap(NULL, SIZE, PROT_READ, MAP_SHARED, file, 0);
    marks = mapped == MAP_FAILED ? NULL : mapped;
    CALL(close, file);
}

static size_t slot(uint64_t value) {
    return FIRST_HASHED + (value * 0x9e3779b97f4a7c15 >> 32) % (SIZE - FIRST_HASHED);
}

/* Not through the mapping: a network file system would write back the whole page. */
static void set(size_t position) {
    if (!marks || marks[position]) return;
    long file = CALL(openat, AT_FDCWD, rules.marks_file, O_WRONLY | O_CLOEXEC);
    CALL(pwrite64, file, "\1", 1, position);
    CALL(close, file);
}

/* A null status stands for a folder or a link that has moved, through which any file was reached.
 */
void mark_file(const struct stat *status) {
    set(status ? slot(status->st_ino) : EVERY_FILE);
    set(ANY_FILE);
}

void mark_name(const char *name) { set(slot(hash(name))); }

bool has_marked_files(void) { return !marks || marks[ANY_FILE]; }

bool is_file_marked(uint64_t inode) { return !marks || marks[EVERY_FILE] || marks[slot(inode)]; }

bool is_name_marked(const char *name) { return !marks || marks[slot(hash(name))]; }
