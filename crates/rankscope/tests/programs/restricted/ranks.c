// Rank 0 waits in MPI, rank 1 does what the argument says, and rank 2 computes or waits too.
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static pthread_mutex_t mesh_lock = PTHREAD_MUTEX_INITIALIZER;

static void relax(double tolerance) {
    volatile long sweeps = 0;
    double error = 0.25;
    while (error > tolerance) { // @loop
        sweeps++;
    }
}

static void receive(int from) {
    int halo;
    MPI_Recv(&halo, 1, MPI_INT, from, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE); // @receive
}

static void *refine(void *unused) {
    pthread_mutex_lock(&mesh_lock);
    return unused;
}

int main(int argc, char **argv) {
    int rank, level, cell = 41, *cells = NULL;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    if (strcmp(argv[1], "crash") == 0) {
        // Nobody is still in the barrier when rank 1 fails.
        if (rank == 1) receive(0), receive(2);
        else MPI_Send(&cell, 1, MPI_INT, 1, 7, MPI_COMM_WORLD);
        if (rank == 1) cells[cell] = 1; // @crash
        if (rank == 2) relax(1e-9);
    }
    if (rank == 1 && strcmp(argv[1], "abort") == 0) abort(); // @abort
    if (rank == 1 && strcmp(argv[1], "loop") == 0) relax(1e-9);
    if (rank == 1 && strcmp(argv[1], "pipe") == 0 && mkfifo("monitor.fifo", 0600) == 0) open("monitor.fifo", O_WRONLY);
    if (rank == 1 && strcmp(argv[1], "lock") == 0) {
        pthread_t worker;
        pthread_mutex_lock(&mesh_lock);
        pthread_create(&worker, NULL, refine, NULL);
        pthread_join(worker, NULL);
    }
    receive(rank == 1 ? 0 : 1);
    MPI_Finalize();
}
