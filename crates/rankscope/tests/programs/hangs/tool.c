// A profiling tool of the usual kind: it counts barriers, and serves a receive by polling.
#include <mpi.h>
#include <stdio.h>

static int barriers;

int MPI_Barrier(MPI_Comm comm) {
  barriers++;
  return PMPI_Barrier(comm);
}

int MPI_Recv(void *buffer, int count, MPI_Datatype type, int source, int tag, MPI_Comm comm, MPI_Status *status) {
  MPI_Request request;
  int error = PMPI_Irecv(buffer, count, type, source, tag, comm, &request);
  for (int done = 0; !done && !error;) error = PMPI_Test(&request, &done, status);
  return error;
}

int MPI_Finalize(void) {
  int rank, total;
  PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
  PMPI_Reduce(&barriers, &total, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
  if (rank == 0) printf("%d barriers\n", total);
  return PMPI_Finalize();
}
