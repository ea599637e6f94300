// Faults in the way that its argument names.
#include <memory>
#include <vector>

struct Cell { double density; };
struct Mesh {
  long count = 3;
  std::vector<Cell> cells = std::vector<Cell>(10);
  std::unique_ptr<Cell> ghost;
  double at(long k) { return cells[k].density + count; }
  double edge() { return 2 * ghost->density; }
};

int main(int, char **argv) {
  Mesh mesh, *none = nullptr;
  switch (argv[1][0]) {
    case 'i': return mesh.at(1L << 40);
    case 'g': return mesh.edge();
    case 't': return none->at(1);
  }
}
