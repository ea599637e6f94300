// A thread-local that is reached through a descriptor.
__thread long calls = 100;

void count_call(void) {
  calls++;
} // @counted
