// The main thread leaves the work to another. Rank 0 crashes when rank 1 has got that far.
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_t first;

static void *work(void *nothing) {
  pthread_join(first, NULL);
  if (atoi(getenv("PMI_RANK")) == 1) creat("ready", 0600), pause();
  while (access("ready", F_OK) != 0) usleep(1000);
  return *(void **)nothing; // @crash
}

int main(void) {
  pthread_t worker;
  first = pthread_self();
  pthread_create(&worker, NULL, work, NULL);
  pthread_exit(NULL);
}
