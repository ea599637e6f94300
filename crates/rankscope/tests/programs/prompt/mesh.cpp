// Rank 1 throws, and catches it.
#include <mpi.h>

#include <stdexcept>
#include <vector>

namespace sim {
struct Mesh {
  std::vector<double> weights;
  int owner;

  double refine(int level) {
    if (owner == 1) // @refine
      throw std::runtime_error("too coarse"); // @throw
    return weights[0] * level;
  }
};
}  // namespace sim

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  sim::Mesh mesh{{1.5, 2.5, 3.5}, 0};
  MPI_Comm_rank(MPI_COMM_WORLD, &mesh.owner);
  double size = 0;
  try {
    size = mesh.refine(2); // @call
  } catch (const std::exception &error) {
    size = -1; // @caught
  }
  MPI_Allreduce(MPI_IN_PLACE, &size, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); // @reduce
  MPI_Finalize();
}
