// many RANK: that rank crashes once the file `go` exists. All others stay until `end` does.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int *cell;

static inline __attribute__((always_inline)) void await(const char *file) {
  while (access(file, F_OK) != 0) usleep(300000); // @await
}

int main(int argc, char **argv) {
  if (strcmp(getenv("OMPI_COMM_WORLD_RANK"), argv[1]) != 0) {
    await("end");
    return 0;
  }
  await("go");
  return *cell; // @crash
}
