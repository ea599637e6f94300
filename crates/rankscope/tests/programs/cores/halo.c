// One rank writes through a null pointer while the others wait for it. Needs no MPI library: the
// rank is that of a PMI launcher's environment.
#include <stdlib.h>
#include <unistd.h>

struct tile {
  const char *name;
  int width;
  double *halo;
};

static void fill(struct tile *tile) {
  for (int i = 0; i < tile->width; i++)
    tile->halo[i] = i; // @here
}

static void wait_for_others(void) {
  if (write(1, "waiting\n", 8) == 8)
    pause(); // @waits
}

int main(int count, char **arguments) {
  const char *rank = getenv("PMI_RANK");
  struct tile tile = {"north", 8, NULL};
  if (rank && count > 1 && atoi(rank) != atoi(arguments[1]))
    tile.halo = malloc(tile.width * sizeof *tile.halo);
  fill(&tile); // @caller
  wait_for_others();
  return 0;
}
