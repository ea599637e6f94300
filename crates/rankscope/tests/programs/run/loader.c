// Stands in for a dynamic loader that is not glibc's. It counts its runs, and fails.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

void _start(void) {
  syscall(SYS_write, syscall(SYS_openat, AT_FDCWD, "runs", O_WRONLY | O_CREAT | O_APPEND, 0600), "x", 1);
  syscall(SYS_exit, 1);
}
