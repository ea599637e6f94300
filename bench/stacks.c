// Ranks that poll for ever, and measure for how long they are held.
//
// A rank never sleeps, so any time that it spends neither on a core nor in the queue for one is a stop.
// The kernel keeps both sums. Each stop is written to the file `holds`, in nanoseconds.
#define _GNU_SOURCE
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static long nanoseconds(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

static long times_stopped(void) {
  struct rusage usage;
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

static long time_queued(int statistics) {
  char text[100] = "";
  long queued = 0;
  if (pread(statistics, text, sizeof text - 1, 0) > 0) sscanf(text, "%*d %ld", &queued);
  return queued;
}

struct account {
  long stops, time_stopped;
};

static struct account take_account(int statistics) {
  for (;;) {
    long stops = times_stopped(), queued = time_queued(statistics);
    long not_running = nanoseconds(CLOCK_MONOTONIC) - nanoseconds(CLOCK_THREAD_CPUTIME_ID);
    if (queued == time_queued(statistics) && stops == times_stopped())
      return (struct account){stops, not_running - queued};
  }
}

static void poll_for_halo(MPI_Request *request) {
  for (int round = 0, has_arrived; round < 100; round++) MPI_Test(request, &has_arrived, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
  int halo;
  MPI_Request request;
  MPI_Init(&argc, &argv);
  MPI_Irecv(&halo, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &request);
  int statistics = open("/proc/thread-self/schedstat", O_RDONLY);
  int holds = open("holds", O_WRONLY | O_CREAT | O_APPEND, 0644);
  MPI_Barrier(MPI_COMM_WORLD);
  dprintf(holds, "ready\n");
  for (struct account before = take_account(statistics);;) {
    poll_for_halo(&request);
    struct account now = take_account(statistics);
    if (now.stops != before.stops) {
      dprintf(holds, "%ld\n", now.time_stopped - before.time_stopped);
      now = take_account(statistics);
    }
    before = now;
  }
}
