// forbid perf|ptrace|both COMMAND...: runs a command as on a site that does not allow these.
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REFUSE(call, whether) \
  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), \
      BPF_STMT(BPF_RET | BPF_K, whether ? SECCOMP_RET_ERRNO | EPERM : SECCOMP_RET_ALLOW)

int main(int argc, char **argv) {
  int perf = strcmp(argv[1], "ptrace"), ptrace = strcmp(argv[1], "perf");
  struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), REFUSE(SYS_perf_event_open, perf),
                                REFUSE(SYS_ptrace, ptrace), REFUSE(SYS_process_vm_readv, ptrace),
                                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
  if (!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
    execvp(argv[2], argv + 2);
  return 127;
}
