// What looks suspect and is right, for three ranks or more.
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
static int rank, size, next, last, ints[64], more[64];
static double reals[64];

static MPI_Datatype committed(MPI_Datatype type) {
  MPI_Type_commit(&type);
  return type;
}

static void shift(void *out, int count, MPI_Datatype type, void *in, int room, MPI_Datatype as) {
  MPI_Sendrecv(out, count, type, next, 0, in, room, as, last, 0, WORLD, IGNORE);
}

static void signatures(void) {
  MPI_Datatype made, copy;
  char packed[64];
  int position = 0;
  MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 8}, (MPI_Datatype[]){MPI_DOUBLE, MPI_INT}, &made);
  shift(reals, 2, committed(made), ints, 3, MPI_DOUBLE_INT);
  MPI_Type_dup(made, &copy);
  shift(reals, 1, MPI_DOUBLE, ints, 1, copy);
  shift(ints, 3, MPI_2INT, more, 64, MPI_INT);
  shift(ints, 0, MPI_INT, reals, 1, MPI_DOUBLE);
  MPI_Pack(ints, 2, MPI_INT, packed, sizeof packed, &position, WORLD);
  shift(packed, position, MPI_PACKED, more, 2, MPI_INT);
  shift(reals, 2, MPI_DOUBLE, packed, sizeof packed, MPI_BYTE);
  shift(ints, 2, MPI_INT, more, 2, MPI_INT32_T);

  // One datatype over two blocks and a local.
  int *first = malloc(sizeof *first), local = 0;
  double *second = malloc(sizeof *second);
  MPI_Aint at[3] = {(MPI_Aint)first, (MPI_Aint)second, (MPI_Aint)&local};
  MPI_Type_create_struct(3, (int[]){1, 1, 1}, at, (MPI_Datatype[]){MPI_INT, MPI_DOUBLE, MPI_INT}, &made);
  MPI_Request request;
  MPI_Ibcast(MPI_BOTTOM, 1, committed(made), 0, WORLD, &request);
  MPI_Wait(&request, IGNORE);
  MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, at[1] - at[0]}, (MPI_Datatype[]){MPI_INT, MPI_DOUBLE}, &made);
  MPI_Bcast(first, 1, committed(made), 0, WORLD);
}

// Interleaved faces of one cube are in flight at once, while its inside changes.
static void faces(double *cube) {
  MPI_Request requests[4];
  for (int face = 0; face < 4; face++) {
    MPI_Datatype type;
    int places[] = {0, 5, 1, 4}, peer = face % 2 ? next : last;
    MPI_Type_create_subarray(3, (int[]){6, 6, 6}, (int[]){4, 4, 1}, (int[]){1, 1, places[face]}, MPI_ORDER_C, MPI_DOUBLE, &type);
    MPI_Type_commit(&type);
    if (face < 2) MPI_Irecv(cube, 1, type, peer, face, WORLD, &requests[face]);
    else MPI_Isend(cube, 1, type, peer, 3 - face, WORLD, &requests[face]);
    MPI_Type_free(&type);
  }
  cube[2 * 36 + 2 * 6 + 2]++;
  MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

static void requests(void) {
  MPI_Request one, kept[3];
  int index, flag = 0;
  // Small sends share one handle, and each buffer is free again after its own wait.
  MPI_Request in[3];
  for (int at = 0; at < 3; at++) MPI_Irecv(&more[at], 1, MPI_INT, last, at, WORLD, &in[at]);
  for (int at = 0; at < 3; at++) {
    MPI_Isend(&ints[at], 1, MPI_INT, next, at, WORLD, &one);
    kept[at] = one;
  }
  for (int at = 2; at >= 0; at--) {
    one = kept[at];
    MPI_Wait(&one, IGNORE);
    ints[at]++;
  }
  for (int at = 0; at < 3; at++) MPI_Waitany(3, in, &index, IGNORE);

  MPI_Irecv(reals, 1, MPI_DOUBLE, MPI_ANY_SOURCE, 9, WORLD, &one);
  MPI_Cancel(&one);
  MPI_Wait(&one, IGNORE);
  MPI_Barrier(WORLD);
  MPI_Isend(ints, 1, MPI_INT, next, 9, WORLD, &one);
  MPI_Request_free(&one);
  MPI_Irecv(more, 1, MPI_INT, last, 9, WORLD, &one);
  while (!flag) MPI_Request_get_status(one, &flag, IGNORE);
  MPI_Bcast(more, 1, MPI_INT, 0, WORLD);
  MPI_Wait(&one, IGNORE);
  MPI_Irecv(more + 62, 5, MPI_INT, MPI_PROC_NULL, 0, WORLD, &one);
  MPI_Wait(&one, IGNORE);
}

static void collectives(void) {
  int counts[16], places[16], is_root = rank == 1;
  MPI_Comm half, between;
  for (int at = 0; at < size; at++) counts[at] = at + 1, places[at] = 40 - 10 * at;
  MPI_Gather(is_root ? MPI_IN_PLACE : ints, is_root ? -1 : 2, MPI_INT, is_root ? more : NULL, is_root ? 2 : 0,
             is_root ? MPI_INT : MPI_DATATYPE_NULL, 1, WORLD);
  MPI_Scatterv(is_root ? ints : NULL, is_root ? counts : NULL, is_root ? places : NULL, MPI_INT, ints + 50, rank + 1, MPI_INT, 1, WORLD);
  MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, ints, counts, places, MPI_INT, WORLD);
  MPI_Alltoall(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, ints, 2, MPI_INT, WORLD);
  MPI_Reduce(is_root ? MPI_IN_PLACE : ints, ints, 4, MPI_INT, MPI_MAX, 1, WORLD);
  MPI_Reduce_scatter(ints, more, counts, MPI_INT, MPI_MAX, WORLD);
  MPI_Allreduce(ints, more, 2, MPI_2INT, MPI_MINLOC, WORLD);
  MPI_Comm_split(WORLD, rank == 0, -rank, &half);
  MPI_Intercomm_create(half, 0, WORLD, rank == 0 ? size - 1 : 0, 5, &between);
  MPI_Bcast(ints, 1, MPI_INT, rank == 0 ? MPI_ROOT : 0, between);
  if (rank == 0) MPI_Send(reals, 1, MPI_DOUBLE, 0, 0, between);
  if (rank == size - 1) MPI_Recv(reals, 1, MPI_DOUBLE, MPI_ANY_SOURCE, 0, between, IGNORE);
  MPI_Comm_free(&between);
  if (rank != 1) MPI_Comm_free(&half);
}

// None of these needs a buffer, though each runs in an order that only a buffer allows.
static void orders(void) {
  static char space[1024];
  MPI_Request request;
  int flag = 0, length;
  void *detached;
  MPI_Buffer_attach(space, sizeof space);
  MPI_Bsend(ints, 1, MPI_INT, next, 0, WORLD);
  MPI_Recv(more, 1, MPI_INT, last, 0, WORLD, IGNORE);
  MPI_Buffer_detach(&detached, &length);
  for (int step = 0; step < 20; step++) {
    if (rank == 1) MPI_Send(ints, 1, MPI_INT, 0, 1, WORLD), MPI_Send(ints, 1, MPI_INT, 2, 1, WORLD);
    if (rank == 2) MPI_Recv(more, 1, MPI_INT, 1, 1, WORLD, IGNORE), MPI_Send(ints, 1, MPI_INT, 0, 1, WORLD);
    for (int count = 0; rank == 0 && count < 2; count++) MPI_Recv(more, 1, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, IGNORE);
  }
  int has_received = 0;
  MPI_Isend(ints, 1, MPI_INT, next, 2, WORLD, &request);
  for (MPI_Test(&request, &flag, IGNORE); !flag || !has_received; MPI_Test(&request, &flag, IGNORE)) {
    int has_come;
    MPI_Iprobe(last, 2, WORLD, &has_come, IGNORE);
    if (has_come) MPI_Recv(more, 1, MPI_INT, last, 2, WORLD, IGNORE), has_received = 1;
  }
}

static int take(void) { return MPI_Recv(more, 1, MPI_INT, last, 8, WORLD, IGNORE); }
static int window_deleted(MPI_Win win, int key, void *value, void *state) { return take(); }
static int type_deleted(MPI_Datatype type, int key, void *value, void *state) { return take(); }

static int type_copied(MPI_Datatype type, int key, void *state, void *value, void *copy, int *is_kept) {
  *is_kept = 0;
  return take();
}

static int communicator_copied(MPI_Comm comm, int key, void *state, void *value, void *copy, int *is_kept) {
  *is_kept = 0;
  return take();
}

// Each of four callbacks receives a message.
static void attributes(void) {
  MPI_Request sends[4], request;
  MPI_Datatype type, type_copy;
  MPI_Comm copy;
  MPI_Win win;
  int key, *memory;
  for (int i = 0; i < 4; i++) MPI_Isend(ints, 1, MPI_INT, next, 8, WORLD, &sends[i]);
  MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, WORLD, &memory, &win);
  MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, window_deleted, &key, NULL);
  MPI_Win_set_attr(win, key, NULL);
  MPI_Win_free(&win);
  MPI_Type_contiguous(2, MPI_INT, &type);
  MPI_Type_create_keyval(type_copied, type_deleted, &key, NULL);
  MPI_Type_set_attr(type, key, NULL);
  MPI_Type_dup(type, &type_copy);
  MPI_Type_free(&type);
  MPI_Type_free(&type_copy);
  MPI_Comm_create_keyval(communicator_copied, MPI_COMM_NULL_DELETE_FN, &key, NULL);
  MPI_Comm_set_attr(WORLD, key, NULL);
  MPI_Comm_idup(WORLD, &copy, &request);
  MPI_Wait(&request, IGNORE);
  MPI_Comm_free(&copy);
  MPI_Waitall(4, sends, MPI_STATUSES_IGNORE);
}

static void *send_on(void *unused) {
  MPI_Send(ints, 1, MPI_INT, next, 7, WORLD);
  return unused;
}

static int complete_late(MPI_Comm comm, int key, void *request, void *state) {
  return MPI_Wait(request, IGNORE);
}

int main(int argc, char **argv) {
  static MPI_Request late;
  int provided, key;
  pthread_t thread;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &size);
  next = (rank + 1) % size, last = (rank + size - 1) % size;
  signatures();
  faces(calloc(216, sizeof(double)));
  faces(mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  requests();
  collectives();
  orders();
  attributes();
  if (argc > 1 && pthread_create(&thread, NULL, send_on, NULL) == 0) {
    MPI_Recv(more, 1, MPI_INT, last, 7, WORLD, IGNORE);
    pthread_join(thread, NULL);
  }
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, complete_late, &key, NULL);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, &late);
  MPI_Ibarrier(WORLD, &late);
  printf("rank %d is done\n", rank);
  MPI_Finalize();
}
