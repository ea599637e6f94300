// Preloaded, it refuses the files of other processes that Yama's levels 2 and 3 refuse. `forbid` does the rest.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/syscall.h>
#include <unistd.h>

int refuse_or_open(const char *path, int flags, int mode) __asm__("open64");

int refuse_or_open(const char *path, int flags, int mode) {
    if (fnmatch("/proc/[0-9]*/syscall", path, 0) == 0 || fnmatch("/proc/[0-9]*/mem", path, 0) == 0) {
        errno = EPERM;
        return -1;
    }
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}
