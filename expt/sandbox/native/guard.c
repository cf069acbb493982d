/* In the supervisor: redirecting the calls that the filter has caught, for the process that waits.
 */
#include "sandbox.h"

#include <linux/seccomp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

#ifdef SECCOMP_IOCTL_NOTIF_ADDFD

enum { PAGE = 4096, LONGEST_VALUE = 1 << 16 };

/* Copy another process's memory, as far as it is mapped. Returns the number of bytes. */
static long fetch(pid_t caller, long address, char *buffer, size_t size) {
    size_t first = PAGE - address % PAGE < size ? PAGE - address % PAGE : size;
    struct iovec ours = {buffer, size};
    struct iovec theirs[] = {{(void *)address, first}, {(char *)address + first, size - first}};
    long count = process_vm_readv(caller, &ours, 1, theirs, 2, 0);
    return count < 0 ? -errno : count;
}

struct request {
    pid_t caller;
    long arguments[5];
    char texts[3][LONGEST], value[LONGEST_VALUE];
    int text_count;
    long error;
};

static void fetch_text(struct request *request, int position) {
    long *argument = &request->arguments[position - 1];
    if (!position || !*argument) return;
    char *text = request->texts[request->text_count++];
    long count = fetch(request->caller, *argument, text, LONGEST);
    if (count < 0 || !memchr(text, 0, count)) request->error = count < 0 ? count : -ENAMETOOLONG;
    *argument = (long)text;
}

static void fetch_value(struct request *request, int position, size_t size) {
    long *argument = &request->arguments[position - 1];
    if (!*argument || !size) return;
    long count =
        size > LONGEST_VALUE ? -E2BIG : fetch(request->caller, *argument, request->value, size);
    if (count != (long)size) request->error = count < 0 ? count : -EFAULT;
    *argument = (long)request->value;
}

/* Replace each pointer among the arguments by one to a copy. */
static void fetch_arguments(struct request *request, const struct call *call) {
    fetch_text(request, call->path);
    fetch_text(request, call->other_path);
    switch (call->number) {
    case SYS_setxattr:
    case SYS_lsetxattr: fetch_value(request, 3, request->arguments[3]); /* fall through */
    case SYS_removexattr:
    case SYS_lremovexattr: return fetch_text(request, 2);
    case SYS_bind: return fetch_value(request, 2, (unsigned)request->arguments[2]);
    case SYS_utimensat: return fetch_value(request, 3, 2 * sizeof(struct timespec));
    case SYS_symlinkat: return fetch_text(request, 1);
#ifdef SYS_open
    case SYS_symlink: return fetch_text(request, 1);
    case SYS_utime: return fetch_value(request, 2, 2 * sizeof(time_t));
    case SYS_utimes: return fetch_value(request, 2, 2 * sizeof(struct timespec));
    case SYS_futimesat: return fetch_value(request, 3, 2 * sizeof(struct timespec));
#endif
    }
}

static long serve(const struct seccomp_notif *notice, const struct call *call) {
    static struct request request;
    request.caller = notice->pid, request.text_count = request.error = 0;
    memcpy(request.arguments, notice->data.args, sizeof request.arguments);
    fetch_arguments(&request, call);
    if (request.error == -EPERM)
        return refuse("a process", " that hides its memory is about to change a file");
    if (request.error) return request.error;
    if (is_in_container(request.caller))
        return judge_in_container(request.caller, call, request.arguments);
    return redirect(request.caller, call, request.arguments);
}

/* Serve calls until no filtered process is left. */
EXPORT void expt_guard(int listener) {
    struct pollfd waiting = {listener, POLLIN, 0};
    while (poll(&waiting, 1, -1) < 0 ? errno == EINTR : waiting.revents & POLLIN) {
        struct seccomp_notif notice = {0};
        if (!waiting.revents || CALL(ioctl, listener, SECCOMP_IOCTL_NOTIF_RECV, &notice)) continue;
        const struct call *call = find_call(notice.data.nr);
        long result = serve(&notice, call);
        if (result >= 0 && (call->action == OPEN || call->action == CREATE)) {
            int flags = call->flags ? notice.data.args[call->flags - 1] : 0;
            struct seccomp_notif_addfd file = {notice.id, 0, result, 0, flags & O_CLOEXEC};
            result = CALL(ioctl, listener, SECCOMP_IOCTL_NOTIF_ADDFD, &file);
            CALL(close, file.srcfd);
        }
        struct seccomp_notif_resp answer = {notice.id};
        if (result == AS_ASKED)
            answer.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
        else if (result < 0)
            answer.error = result;
        else
            answer.val = result;
        CALL(ioctl, listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    }
}

#endif
