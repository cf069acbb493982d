/* Starting programs and loading libraries: also those that the rehearsal has built itself, and with
 * this library in them, whatever environment they are given. */
#include "sandbox.h"

#include <elf.h>
#include <spawn.h>

#define PRELOAD "LD_PRELOAD="
#define RULES RULES_VARIABLE "="

static bool is_one_of(const char *word, const char *const *words) {
    while (*words && strcmp(word, *words)) words++;
    return *words;
}
#define IS_ONE_OF(word, ...) is_one_of(word, (const char *const[]){__VA_ARGS__, NULL})

static bool hands_work_on(const char *name, int count, char **arguments) {
    bool runs_container = false, only_fetches = false;
    for (int n = 1; n < count; n++) {
        runs_container |= IS_ONE_OF(arguments[n], "run", "exec", "start", "up");
        only_fetches |= strstr(arguments[n], "git-upload-pack") ||
                        strstr(arguments[n], "git-lfs-") ||
                        IS_ONE_OF(arguments[n], "--sender", "-G", "-V");
    }
    if (IS_ONE_OF(name, "docker", "podman", "kubectl")) return runs_container;
    if (IS_ONE_OF(name, "apptainer", "singularity")) return runs_container && !has_guard();
    if (!strcmp(name, "ssh")) return !only_fetches;
    return IS_ONE_OF(name, "sbatch", "qsub", "bsub", "pdsh", "systemd-run");
}

/* In a program that has just started: end it if it would have work done outside the rehearsal. */
void check_program(int count, char **arguments) {
    const char *name = count ? last_name(arguments[0]) : "";
    if (!hands_work_on(name, count, arguments)) return;
    refuse(name, " would run a program outside the rehearsal, whose writes cannot be redirected");
    _exit(126);
}

static bool is_static(const char *path) {
    Elf64_Ehdr header;
    Elf64_Phdr part;
    long file = CALL(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    bool is_static = CALL(read, file, &header, sizeof header) == sizeof header &&
                     !memcmp(header.e_ident, ELFMAG, SELFMAG);
    for (int n = 0; is_static && n < header.e_phnum; n++) {
        long size = CALL(pread64, file, &part, sizeof part, header.e_phoff + n * sizeof part);
        is_static = size == sizeof part && part.p_type != PT_INTERP;
    }
    CALL(close, file);
    return is_static;
}

/* With no guard, the kernel kills a static program at its first write, and nobody learns why.
 * Python runs ldconfig, which is static, just to find a library. */
EXPORT int expt_may_start(const char *path) {
    if (has_guard() || !strncmp(last_name(path), "ldconfig", 8) || !is_static(path)) return 0;
    return refuse(path, " is linked statically, and this kernel cannot redirect its writes");
}

static bool find_on_path(const char *name, char *found) {
    const char *folders = getenv("PATH");
    for (; folders && *folders; folders += *folders == ':') {
        int length = strcspn(folders, ":");
        snprintf(found, LONGEST, "%.*s%s%s", length, folders, length ? "/" : "", name);
        struct stat status;
        if (!stat(found, &status) && S_ISREG(status.st_mode) && !access(found, X_OK)) return true;
        folders += length;
    }
    return false;
}

struct spawn {
    pid_t *pid;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
};

/* Returns an errno, unless the program replaces this one. */
static int start(const char *path, bool searches, char *const arguments[], char *const variables[],
                 const struct spawn *spawn) {
    char found[LONGEST], buffer[LONGEST], rules_entry[LONGEST];
    size_t count = 0, kept = 0;
    const char *preloaded = "";
    for (; variables && variables[count]; count++)
        if (!strncmp(variables[count], PRELOAD, strlen(PRELOAD)))
            preloaded = variables[count] + strlen(PRELOAD);
    char *given[count + 3], preload_entry[strlen(preloaded) + LONGEST];
    if (is_active()) {
        if (searches && !strchr(path, '/') && find_on_path(path, found)) path = found;
        if (!searches || strchr(path, '/')) {
            long error = to_read(AT_FDCWD, &path, true, buffer);
            if (error || (error = expt_may_start(path))) return -error;
        }
        for (size_t n = 0; n < count; n++)
            if (strncmp(variables[n], PRELOAD, strlen(PRELOAD)) &&
                strncmp(variables[n], RULES, strlen(RULES)))
                given[kept++] = variables[n];
        bool has_ours = strstr(preloaded, rules.library);
        sprintf(preload_entry, PRELOAD "%s%s%s", preloaded, *preloaded && !has_ours ? ":" : "",
                has_ours ? "" : rules.library);
        join(rules_entry, RULES, rules.file, "");
        given[kept++] = preload_entry, given[kept++] = rules_entry, given[kept] = NULL;
        variables = given;
    }
    if (spawn)
        return (searches ? NEXT(posix_spawnp) : NEXT(posix_spawn))(
            spawn->pid, path, spawn->actions, spawn->attributes, arguments, variables);
    if (!searches) return -CALL(execve, path, arguments, variables);
    NEXT(execvpe)(path, arguments, variables);
    return errno;
}

EXPORT int execve(const char *path, char *const arguments[], char *const variables[]) {
    return finish(-start(path, false, arguments, variables, NULL));
}

EXPORT int execv(const char *path, char *const arguments[]) {
    return finish(-start(path, false, arguments, environ, NULL));
}

EXPORT int execvpe(const char *name, char *const arguments[], char *const variables[]) {
    return finish(-start(name, true, arguments, variables, NULL));
}

EXPORT int execvp(const char *name, char *const arguments[]) {
    return finish(-start(name, true, arguments, environ, NULL));
}

EXPORT int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                       const posix_spawnattr_t *attributes, char *const arguments[],
                       char *const variables[]) {
    return start(path, false, arguments, variables, &(struct spawn){pid, actions, attributes});
}

EXPORT int posix_spawnp(pid_t *pid, const char *name, const posix_spawn_file_actions_t *actions,
                        const posix_spawnattr_t *attributes, char *const arguments[],
                        char *const variables[]) {
    return start(name, true, arguments, variables, &(struct spawn){pid, actions, attributes});
}

__attribute__((noinline)) static const char *library_to_load(const char *path) {
    static __thread char buffer[LONGEST];
    if (path && strchr(path, '/')) to_read(AT_FDCWD, &path, true, buffer);
    return path;
}

/* This must end in a tail call: the loader searches the RUNPATH of whoever it returns to. */
EXPORT void *dlopen(const char *path, int flags) {
    path = library_to_load(path);
    return NEXT(dlopen)(path, flags);
}
