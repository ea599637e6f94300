// An array that takes long to scan, and almost no memory.
#include <math.h>
#include <stddef.h>
#include <sys/mman.h>

int main(void) {
  size_t count = 1 << 30;
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  float *field = mmap(NULL, count * sizeof *field, PROT_READ | PROT_WRITE, flags, -1, 0);
  field[1] = 7, field[2] = 4, field[4194305] = NAN, field[4194307] = -3;
  return 0; // @filled
}
