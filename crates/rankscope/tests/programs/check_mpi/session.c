// A session beside the world: it has its own thread level, and outlives MPI_Finalize.
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>

static MPI_Comm comm;

static void *meet(void *unused) {
  MPI_Barrier(comm);
  return unused;
}

int main(int argc, char **argv) {
  static int answer = 42;
  MPI_Session session;
  MPI_Request request;
  MPI_Group group;
  MPI_Info info;
  pthread_t thread;
  MPI_Init(&argc, &argv);
  MPI_Info_create(&info);
  MPI_Info_set(info, "thread_level", "MPI_THREAD_MULTIPLE");
  MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, &session);
  MPI_Info_free(&info);
  MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
  MPI_Comm_create_from_group(group, "all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
  pthread_create(&thread, NULL, meet, NULL);
  pthread_join(thread, NULL);
  MPI_Ibcast(&answer, 1, MPI_INT, 0, comm, &request);
  MPI_Finalize();
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Comm_free(&comm);
  MPI_Group_free(&group);
  MPI_Session_finalize(&session);
  printf("%d\n", answer);
}
