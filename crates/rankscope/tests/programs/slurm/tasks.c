// tasks WHAT: three tasks of Slurm, without MPI. Task 1 does WHAT once the others doze until there is a file `go`.
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void doze(const char *sign) {
  mkdir(sign, 0777);
  while (access("go", F_OK) != 0) usleep(300000);
}

static void linger(const char *sign) {
  mkdir(sign, 0777);
  while (access("go", F_OK) != 0) usleep(200000);
}

int main(int argc, char **argv) {
  const char *task = getenv("SLURM_PROCID");
  if (strcmp(task, "1")) {
    doze(task);
    return 0;
  }
  while (access("0", F_OK) != 0 || access("2", F_OK) != 0) usleep(20000);
  if (!strcmp(argv[1], "crash")) *(volatile int *)0 = argc; // @crash
  linger("ready");
}
