// Jobs of four ranks that cannot end by themselves. The argument chooses one.
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

static int rank, token;
static pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;
static jmp_buf recovery;

static void ring(void) {
  MPI_Recv(&token, 1, MPI_INT, (rank + 3) % 4, 0, WORLD, IGNORE); // @ring
  MPI_Send(&token, 1, MPI_INT, (rank + 1) % 4, 0, WORLD);
}

static void large_sends(void) {
  double *halo = calloc(1 << 17, sizeof *halo);
  // A first send looks its communicator up, and later ones take a shorter way through the probe.
  MPI_Send(halo, 0, MPI_DOUBLE, MPI_PROC_NULL, 0, WORLD);
  if (rank < 2) MPI_Send(halo, 1 << 17, MPI_DOUBLE, 1 - rank, 0, WORLD); // @large
  if (rank < 2) MPI_Recv(halo, 1 << 17, MPI_DOUBLE, 1 - rank, 0, WORLD, IGNORE);
  MPI_Barrier(WORLD);
}

// The tag changes in every step, and the wrong one is far back in the history.
static void old_tag(void) {
  if (rank == 0) MPI_Send(&token, 1, MPI_INT, 1, 17, WORLD);
  for (int step = 100; step < 3000 && rank < 2; step++)
    MPI_Sendrecv_replace(&token, 1, MPI_INT, 1 - rank, step, 1 - rank, MPI_ANY_TAG + (rank ? step + 1 : 0), WORLD, IGNORE);
  if (rank == 1) MPI_Recv(&token, 1, MPI_INT, 0, 71, WORLD, IGNORE); // @tag
}

static void other_communicator(void) {
  MPI_Comm reversed;
  MPI_Comm_split(WORLD, 0, -rank, &reversed);
  MPI_Comm_set_name(reversed, "reversed");
  if (rank == 0) MPI_Send(&token, 1, MPI_INT, 3, 5, WORLD); // @unmatched
  if (rank == 3) MPI_Recv(&token, 1, MPI_INT, 3, 5, reversed, IGNORE); // @communicator
  MPI_Barrier(WORLD);
}

static void fifth_collective(void) {
  for (int step = 1; step < 9; step++)
    if (rank == 2 && step == 5)
      MPI_Barrier(WORLD); // @fifth
    else
      MPI_Allreduce(MPI_IN_PLACE, &token, 1, MPI_INT, MPI_SUM, WORLD);
}

static void overtaking(void) {
  int *table = calloc(1 << 17, sizeof *table);
  for (int tag = 1; tag < 3 && rank == 0; tag++) MPI_Send(table, 1 << 17, MPI_INT, 1, tag, WORLD);
  for (int tag = 2; tag > 0 && rank == 1; tag--) MPI_Recv(table, 1 << 17, MPI_INT, 0, tag, WORLD, IGNORE); // @order
}

static void lost_result(void) {
  if (rank % 2) MPI_Send(&token, 1, MPI_INT, 0, 0, WORLD);
  for (int i = 1; i < 4 && rank == 0; i++) MPI_Recv(&token, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, IGNORE); // @lost
}

static void uneven_scatter(void) {
  int *table = calloc(20, sizeof *table), counts[4] = {1, 2, 3, 4}, starts[4] = {0, 1, 3, 6};
  if (rank == 0) MPI_Recv(&token, 1, MPI_INT, 1, 0, WORLD, IGNORE); // @scatter
  MPI_Scatterv(table, counts, starts, MPI_INT, table + 10, rank + 1, MPI_INT, 0, WORLD);
}

static void *log_for_ever(void *unused) {
  for (int log = open("/dev/null", O_WRONLY); write(log, ".", 1) == 1;) usleep(100000);
  return unused;
}

static void beside_a_logger(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, log_for_ever, NULL);
  ring();
}

static void communicators_in_another_order(void) {
  MPI_Comm both[2] = {WORLD};
  MPI_Comm_dup(WORLD, both + 1);
  for (int i = 0; i < 2; i++) MPI_Barrier(both[(i + (rank == 1)) % 2]); // @either
}

static void *receive_first(void *unused) { return ring(), unused; }

static void behind_a_join(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, receive_first, NULL);
  pthread_join(thread, NULL);
}

static void half_an_intercommunicator(void) {
  MPI_Comm both;
  if (rank == 0) MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, 1, 9, &both); // @half
}

static void skipped(void) {
  if (rank != 2) MPI_Barrier(WORLD);
}

static void roots(void) {
  int *table = calloc(1 << 16, sizeof *table);
  MPI_Bcast(table, 1 << 16, MPI_INT, rank == 0 ? 1 : 0, WORLD); // @roots
}

static void intercommunicator(void) {
  MPI_Comm half, both;
  MPI_Comm_split(WORLD, rank / 2, rank, &half);
  MPI_Intercomm_create(half, 0, WORLD, rank < 2 ? 2 : 0, 9, &both);
  if (rank % 2) MPI_Recv(&token, 1, MPI_INT, 1, 0, both, IGNORE); // @inter
}

static void epochs(void) {
  MPI_Win window;
  MPI_Group world, partner;
  int *base, other = rank ^ 1;
  MPI_Win_allocate(sizeof *base, sizeof *base, MPI_INFO_NULL, WORLD, &base, &window);
  MPI_Comm_group(WORLD, &world);
  MPI_Group_incl(world, 1, &other, &partner);
  for (int step = 0; step < 3; step++) {
    MPI_Win_post(partner, 0, window);
    if (rank > 1 || step < 2) {
      MPI_Win_start(partner, 0, window);
      MPI_Win_complete(window);
    }
    MPI_Win_wait(window); // @epoch
  }
}

static void window_lock(void) {
  MPI_Win window;
  int *base;
  MPI_Win_allocate(sizeof *base, sizeof *base, MPI_INFO_NULL, WORLD, &base, &window);
  for (int holder = 0; holder < 2; holder++) {
    if (rank == holder) {
      MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 2, 0, window);
      MPI_Put(&token, 1, MPI_INT, 2, 0, 1, MPI_INT, window);
      MPI_Win_flush(2, window);
    }
    MPI_Barrier(WORLD);
  }
}

static void *reply(void *unused) {
  pthread_mutex_lock(&queue_lock); // @mutex
  MPI_Send(&token, 1, MPI_INT, 1, 0, WORLD);
  return unused;
}

static void through_a_mutex(void) {
  pthread_t thread;
  pthread_mutex_lock(&queue_lock);
  if (rank == 0) pthread_create(&thread, NULL, reply, NULL);
  if (rank < 2) MPI_Recv(&token, 1, MPI_INT, 1 - rank, 0, WORLD, IGNORE);
}

static void jump_back(MPI_Comm *comm, int *error, ...) { longjmp(recovery, 1); }

static void after_a_jump(void) {
  MPI_Errhandler handler;
  MPI_Comm_create_errhandler(jump_back, &handler);
  MPI_Comm_set_errhandler(WORLD, handler);
  if (!setjmp(recovery)) MPI_Send(&token, 1, MPI_INT, 99, 0, WORLD);
  ring();
}

static void large_counts(void) {
#if MPI_VERSION >= 4
  if (rank == 1) MPI_Send_c(&token, 1, MPI_INT, 0, 0, WORLD);
  if (rank == 0) MPI_Recv(&token, 1, MPI_INT, 1, 0, WORLD, IGNORE);
  MPI_Recv_c(&token, 1, MPI_INT, (rank + 1) % 4, 0, WORLD, IGNORE);
#else
  ring();
#endif
}

static void polls_for_a_pipe(void) {
  MPI_Request request;
  if (rank == 3 && mkfifo("results.fifo", 0600) == 0) open("results.fifo", O_RDONLY); // @pipe
  if (rank == 0) for (int found = 0; !found;) MPI_Iprobe(1, 0, WORLD, &found, IGNORE);
  MPI_Irecv(&token, 1, MPI_INT, rank + 1, 0, WORLD, &request);
  for (int done = 0; !done;) MPI_Test(&request, &done, IGNORE);
}

static void reads_a_pipe(void) {
  if (rank == 3 && mkfifo("results.fifo", 0600) == 0) open("results.fifo", O_RDONLY);
  MPI_Barrier(WORLD);
}

static void polling_ring(void) {
  MPI_Request request;
  MPI_Irecv(&token, 1, MPI_INT, (rank + 1) % 4, 0, WORLD, &request);
  for (int done = 0; !done;)
    MPI_Test(&request, &done, IGNORE); // @polls
}

static void stopped(void) {
  if (rank == 1) raise(SIGSTOP); // @stopped
  MPI_Barrier(WORLD);
}

static void deaf_to_sigterm(void) {
  signal(SIGTERM, SIG_IGN);
  ring();
}

static void lock_again(int number) { pthread_mutex_lock(&queue_lock); }

static void in_its_handler(void) {
  signal(SIGSEGV, lock_again);
  pthread_mutex_lock(&queue_lock);
  if (rank == 2) *(volatile int *)(long)token = 1; // @crash
  MPI_Barrier(WORLD);
}

static void truncated(void) {
  double wide[16] = {0};
  MPI_Request request;
  if (rank == 0) MPI_Send(wide, 16, MPI_DOUBLE, 2, 3, WORLD); // @sender
  if (rank == 2) MPI_Irecv(wide, 8, MPI_DOUBLE, MPI_ANY_SOURCE, 3, WORLD, &request), MPI_Wait(&request, IGNORE);
  MPI_Barrier(WORLD);
}

static void wrapped(void) {
  volatile long cells = 3000000000;
  if (rank == 1) MPI_Send(&token, (int)cells, MPI_CHAR, 0, 0, WORLD);
  MPI_Barrier(WORLD);
}

static void leaky(void) {
  for (MPI_Comm copy; rank == 0;) MPI_Comm_dup(MPI_COMM_SELF, &copy); // @leak
  MPI_Barrier(WORLD);
}

#define CASE(name) if (strcmp(argv[1], #name) == 0) name();

int main(int argc, char **argv) {
  int level = strcmp(argv[1], "through_a_mutex") ? MPI_THREAD_SERIALIZED : MPI_THREAD_MULTIPLE;
  MPI_Init_thread(&argc, &argv, level, &level);
  MPI_Comm_rank(WORLD, &rank);
  CASE(ring) CASE(large_sends) CASE(old_tag) CASE(other_communicator) CASE(fifth_collective) CASE(skipped)
  CASE(roots) CASE(intercommunicator) CASE(epochs) CASE(window_lock) CASE(through_a_mutex) CASE(after_a_jump)
  CASE(large_counts) CASE(polls_for_a_pipe) CASE(polling_ring) CASE(stopped) CASE(deaf_to_sigterm)
  CASE(in_its_handler) CASE(truncated) CASE(wrapped) CASE(leaky) CASE(overtaking) CASE(lost_result)
  CASE(uneven_scatter) CASE(beside_a_logger) CASE(communicators_in_another_order) CASE(behind_a_join)
  CASE(half_an_intercommunicator) CASE(reads_a_pipe)
  MPI_Finalize(); // @finalize
}
