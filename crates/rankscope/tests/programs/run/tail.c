// Optimisers end each of these functions with a jump, which leaves no frame.
#include <stdio.h>
#include <string.h>

char *volatile buffer;
void (*volatile hook)(void);
volatile int length = 100;

__attribute__((noinline)) void copy(const char *from) {
  if (length < 0) {
    puts("nothing to copy");
    return;
  }
  memcpy(buffer, from, length); // @copy
}

__attribute__((noinline)) void pack(const char *from) {
  length++;
  copy(from); // @pack
}

__attribute__((noinline)) void notify(void) {
  hook(); // @callback
}

int main(int argc, char **argv) {
  if (argc > 1) notify(); // @other
  pack(argv[0]); // @main
  return length;
}
