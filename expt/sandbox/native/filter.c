/* The seccomp filter, through which no change reaches the kernel unless this library made it.
 *
 * It catches what the wrappers cannot: the C library's internal calls, Rust's and Go's own, and
 * static programs. It hands those to the supervisor's guard, or on a kernel before 5.9 to a signal
 * handler in the process itself. It protects against accidents, not against a hostile program.
 */
#include "sandbox.h"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <sys/prctl.h>

#if defined(__x86_64__)
#define ARCHITECTURE AUDIT_ARCH_X86_64
#define REGISTER(context, name) (context)->uc_mcontext.gregs[REG_##name]
#define ARGUMENTS(c) \
    REGISTER(c, RDI), REGISTER(c, RSI), REGISTER(c, RDX), REGISTER(c, R10), REGISTER(c, R8)
#define RESULT(context) REGISTER(context, RAX)
#elif defined(__aarch64__)
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#define REGISTER(context, n) (context)->uc_mcontext.regs[n]
#define ARGUMENTS(c) REGISTER(c, 0), REGISTER(c, 1), REGISTER(c, 2), REGISTER(c, 3), REGISTER(c, 4)
#define RESULT(context) REGISTER(context, 0)
#else
#error "The sandbox knows x86-64 and AArch64."
#endif

/* Headers may be older than the kernel. */
#define RETURN_NOTIFY 0x7fc00000U
#define KEEP_SPECULATION 4UL /* or older kernels turn on mitigations that slow the program down */
#define NEW_LISTENER 8UL
#define NO_RESTARTS 32UL

#define SEAL 0x65787074U
/* A call that does not exist. The filter answers it, and so shows that it is in force. */
#define PROBE 0x3fff
#define GUARDED EL2HLT
#define UNGUARDED EL3HLT
#define FIRST_X32_CALL 0x40000000

/* io_uring_setup, openat2, fchmodat2, setxattrat, removexattrat and file_setattr, which have the
 * same numbers everywhere. Programs fall back on older calls where a kernel lacks them. */
static const int missing[] = {425, 437, 452, 463, 466, 469, SYS_open_by_handle_at};

static void forget(long a, long b, long c, long d, long e, long seal) {}
static void (*volatile const clear_sixth_argument)(long, long, long, long, long, long) = forget;

/* Make a system call with a seal as its sixth argument, which none of the filtered ones has. The
 * seal fits only these arguments, and is not left in its register for another call to show. */
long unfiltered(long number, long a, long b, long c, long d, long e) {
    int saved = errno;
    long result = syscall(number, a, b, c, d, e, (long)(uint32_t)(SEAL ^ a ^ b));
    clear_sixth_argument(0, 0, 0, 0, 0, 0);
    if (result < 0) result = -errno;
    errno = saved;
    return result;
}

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(value) BPF_STMT(BPF_RET | BPF_K, value)
#define JUMP(test, value, yes, no) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, yes, no)
#define ADD(...)                                       \
    do {                                               \
        struct sock_filter added[] = {__VA_ARGS__};    \
        memcpy(program + length, added, sizeof added); \
        length += sizeof added / sizeof *added;        \
    } while (0)

static long install(unsigned long flags) {
    struct sock_filter program[256];
    unsigned short length = 0, to_seal_check[64];
    bool is_guarded = flags & NEW_LISTENER;
    ADD(LOAD(arch), JUMP(BPF_JEQ, ARCHITECTURE, 1, 0), RETURN(SECCOMP_RET_ERRNO | ENOSYS), LOAD(nr),
        JUMP(BPF_JGE, FIRST_X32_CALL, 0, 1), RETURN(SECCOMP_RET_ERRNO | ENOSYS),
        JUMP(BPF_JEQ, PROBE, 0, 1), RETURN(SECCOMP_RET_ERRNO | (is_guarded ? GUARDED : UNGUARDED)));
    for (size_t n = 0; n < sizeof missing / sizeof *missing; n++)
        ADD(JUMP(BPF_JEQ, missing[n], 0, 1), RETURN(SECCOMP_RET_ERRNO | ENOSYS));
    for (int n = 0; n < call_count; n++) {
        if (calls[n].action == OPEN)
            ADD(JUMP(BPF_JEQ, calls[n].number, 0, 3), LOAD(args[calls[n].flags - 1]),
                JUMP(BPF_JSET, WRITING, 0, 0), RETURN(SECCOMP_RET_ALLOW));
        else
            ADD(JUMP(BPF_JEQ, calls[n].number, 0, 0));
        to_seal_check[n] = length - (calls[n].action == OPEN ? 2 : 1);
    }
    ADD(RETURN(SECCOMP_RET_ALLOW));
    for (int n = 0; n < call_count; n++)
        program[to_seal_check[n]].jt = length - to_seal_check[n] - 1;
    ADD(LOAD(args[0]), BPF_STMT(BPF_MISC | BPF_TAX, 0), LOAD(args[1]),
        BPF_STMT(BPF_ALU | BPF_XOR | BPF_X, 0), BPF_STMT(BPF_MISC | BPF_TAX, 0), LOAD(args[5]),
        BPF_STMT(BPF_ALU | BPF_XOR | BPF_X, 0), JUMP(BPF_JEQ, SEAL, 0, 1),
        RETURN(SECCOMP_RET_ALLOW), RETURN(is_guarded ? RETURN_NOTIFY : SECCOMP_RET_TRAP));
    struct sock_fprog filter = {length, program};
    CALL(prctl, PR_SET_NO_NEW_PRIVS, 1);
    if (!flags) return CALL(prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
    return CALL(seccomp, 1 /* SECCOMP_SET_MODE_FILTER */, flags, &filter);
}

/* Filter this process and its descendants. Returns the descriptor for a guard, or -errno if this
 * kernel has no such thing: `ensure_filter` then does without. */
EXPORT int expt_filter_for_guard(void) {
    long listener = install(KEEP_SPECULATION | NEW_LISTENER | NO_RESTARTS);
    return listener == -EINVAL ? install(KEEP_SPECULATION | NEW_LISTENER) : listener;
}

bool has_guard(void) { return unfiltered(PROBE, 0, 0, 0, 0, 0) == -GUARDED; }

static void redirect_trapped(int signal, siginfo_t *information, void *state) {
    ucontext_t *context = state;
    long number = information->si_syscall;
    RESULT(context) = find_call(number) ? change(number, ARGUMENTS(context)) : -ENOSYS;
}

/* A process that another daemon started, as srun's tasks are, has inherited no filter. */
void ensure_filter(void) {
    if (has_guard()) return;
    struct sigaction action = {.sa_sigaction = redirect_trapped,
                               .sa_flags = SA_SIGINFO | SA_NODEFER};
    sigaction(SIGSYS, &action, NULL);
    if (unfiltered(PROBE, 0, 0, 0, 0, 0) == -UNGUARDED) return;
    if (install(KEEP_SPECULATION) && install(0)) {
        refuse("this kernel", " has no seccomp filters, so no write can be redirected");
        _exit(126);
    }
}
