// Heat spreads over a plate of each rank. Rank 2 has too long a time step, and divides by zero in one cell.
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 96, COLUMNS = 128 };

struct plate {
  double u[ROWS][COLUMNS];
  double width;
} plate;

static void warm(struct plate *p, int rank) {
  for (int i = 0; i < ROWS; i++)
    for (int j = 0; j < COLUMNS; j++)
      p->u[i][j] = 20 + 60 * exp(-(pow(i - 40, 2) + pow(j - 30 - 8 * rank, 2)) / 700);
  p->width = 0.5;
}

static double relax(struct plate *p, double dt, int rank) {
  double change = 0;
  for (int i = 1; i < ROWS - 1; i++) {
    for (int j = 1; j < COLUMNS - 1; j++) {
      double around = p->u[i - 1][j] + p->u[i + 1][j] + p->u[i][j - 1] + p->u[i][j + 1];
      double flux = dt * (around - 4 * p->u[i][j]);
      p->u[i][j] += flux;
      change += fabs(flux);
    }
  }
  double mass = 0;
  if (rank == 2) p->u[70][101] = mass / mass;
  return change;
}

int main(int argc, char **argv) {
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const char *label = "<img src=x>\033[2J";
  // Only the pages that are written take memory.
  long cells = 100000000;
  float *history = calloc(cells, sizeof *history);
  history[76543210] = NAN;
  printf("rank %d starts %s\n", rank, label);
  fflush(stdout);
  warm(&plate, rank);
  double dt = rank == 2 ? 0.4 : 0.1;
  for (int step = 0; step < 20; step++) {
    double change = relax(&plate, dt, rank); // @relax
    double total = 0; // @relaxed
    MPI_Allreduce(&change, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); // @reduce
    history[step] = total;
  }
  free(history);
  MPI_Finalize();
}
