/* Changes files in the ways that go round a wrapper of the C library, or round that library. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
    char draft[] = "draftXXXXXX";
    FILE *model = fopen("model", "w");
    int raw = syscall(SYS_openat, AT_FDCWD, "log", O_WRONLY | O_APPEND), file = mkstemp(draft);
    return !model || fputs("by stdio", model) < 0 || fclose(model) || write(raw, "+raw", 4) != 4 ||
           write(file, "renamed", 7) != 7 ||
           syscall(SYS_renameat2, AT_FDCWD, draft, AT_FDCWD, "runs/best", 0) ||
           remove("runs/last") || syscall(SYS_fchmod, open("model", O_RDONLY), 0600);
}
