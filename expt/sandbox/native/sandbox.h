/* A copy-on-write view of the file system, for one rehearsal. docs/architecture.md has the design.
 *
 * The real files are the lower layer, and are only read. What the program writes goes to the same
 * path below an upper folder. A marker, which is a link in the upper folder, says which real file a
 * name shows in place of its own: none after a deletion, another after a rename.
 *
 * Functions that return long give -errno on failure. Those outside listings.c allocate nothing and
 * take no lock, since they run in signal handlers, after vfork, and while malloc itself starts.
 */
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* With the oldest version of dlsym, this library also loads in a container with an older glibc. */
#ifdef __x86_64__
__asm__(".symver dlsym,dlsym@GLIBC_2.2.5");
#else
__asm__(".symver dlsym,dlsym@GLIBC_2.17");
#endif

#define EXPORT __attribute__((visibility("default")))
#define ALIAS(name, of) __asm__(".globl " #name "\n.set " #name ", " #of)
/* The function that this library's own of the same name hides. */
#define NEXT(name)                                            \
    ({                                                        \
        static __typeof__(name) *next;                        \
        next ? next : (next = dlsym(RTLD_NEXT, #name), next); \
    })

#define RULES_VARIABLE "EXPT_SANDBOX"
#define MARKER '\1' /* starts a marker's name */
#define GONE "-"    /* a deletion marker's target */
#define WRITING (O_WRONLY | O_RDWR | O_CREAT | O_TRUNC)
#define LONGEST 2048
#define MOST_LAYERS 4
#define MOST_WRITABLE 256
/* Returned where a call touches no protected file, and may go ahead as it was made. */
#define AS_ASKED (-5000L)

/* rules.c */

struct rules {
    const char *file, *library, *journal, *marks_file, *local;
    struct {
        const char *folder, *upper;
    } layers[MOST_LAYERS]; /* the first whose folder holds a path takes its writes */
    const char *writable[MOST_WRITABLE + 1];
};
extern struct rules rules;

bool is_active(void);
bool is_below(const char *path, const char *folder);
bool is_writable(const char *path);
bool leads_to_writable(const char *path);
bool join(char *out, const char *first, const char *second, const char *third);
const char *last_name(const char *path);
uint64_t hash(const char *text);
long finish(long result);

/* marks.c */

void open_marks(void);
void mark_file(const struct stat *status);
void mark_name(const char *name);
bool has_marked_files(void);
bool is_file_marked(uint64_t inode);
bool is_name_marked(const char *name);

/* journal.c */

void open_misses(void);
void note_miss(const char *path);
void note_made(const char *path);
void note_read(const char *path);
long refuse(const char *what, const char *why);

/* filter.c */

long unfiltered(long number, long a, long b, long c, long d, long e);
#define CALL_(number, a, b, c, d, e, ...) \
    unfiltered(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e))
#define CALL(name, ...) CALL_(SYS_##name, __VA_ARGS__, 0, 0, 0, 0, 0)
void ensure_filter(void);
bool has_guard(void);

/* paths.c */

struct place {
    char path[LONGEST]; /* as the program sees it: absolute, and through no link */
    char upper[LONGEST];
    char lower[LONGEST]; /* where the real file is or would be; empty if the name can show none */
    mode_t upper_mode, lower_mode; /* 0 where there is no file */
    bool is_direct;                /* it is really written */
    bool is_diverted;              /* the kernel would take the program's own path elsewhere */
};

long resolve(pid_t caller, int folder, const char *path, bool follow, struct place *place);
long path_of(pid_t caller, int descriptor, char *path);
const char *without_upper(const char *path);
bool marker_of(const char *upper, char *marker);
mode_t mode_of(const char *path);
mode_t shown_mode(const struct place *place);
const char *shown_path(struct place *place);
void make_parents(char *path);

/* reads.c */

long to_read(int folder, const char **path, bool follow, char *buffer);

/* entries.c */

typedef bool visit_entry(const char *name, unsigned char type, uint64_t inode, void *context);
long each_entry(const char *folder, visit_entry *visit, void *context);
long each_shown_entry(const struct place *place, visit_entry *visit, void *context);

/* changes.c */

long open_to_write(struct place *place, int flags, mode_t mode);
long prepare_new(struct place *place, const char **target);
long prepare_existing(struct place *place, const char **target);
long remove_entry(struct place *place, bool is_folder);
long rename_entry(struct place *from, struct place *to, unsigned flags);
long link_entry(struct place *from, struct place *to);

/* calls.c */

enum action { OPEN, CREATE, MAKE, ALTER, ALTER_OPEN, REMOVE, REMOVE_FOLDER, RENAME, LINK, BIND };

/* A system call that can change a file. Positions of arguments count from 1; 0 is none. */
struct call {
    int number;
    enum action action;
    int folder, path, flags, other_folder, other_path;
    bool keeps_links;
};
extern const struct call calls[];
extern const int call_count;

const struct call *find_call(long number);
bool follows_links(const struct call *call, int flags);
long redirect(pid_t caller, const struct call *call, const long arguments[5]);
long change(long number, long a, long b, long c, long d, long e);

/* sockets.c */

long bind_socket(pid_t caller, int socket, const void *address, size_t length);

/* programs.c */

void check_program(int count, char **arguments);

/* containers.c */

bool is_in_container(pid_t caller);
long judge_in_container(pid_t caller, const struct call *call, const long arguments[5]);
