// The call in C for barriers.f90.
#include <mpi.h>

void barrier_in_c(void) __asm__("barrier_in_c_");

void barrier_in_c(void) { MPI_Barrier(MPI_COMM_WORLD); }
