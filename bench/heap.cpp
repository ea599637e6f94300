// Allocates as an object-heavy code does: strings, vectors and tree nodes, with little work between.
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

int main(int argc, char **argv) {
  std::map<std::string, std::vector<double>> cells;
  double total = 0;
  unsigned seed = 1;
  for (long step = 0, steps = std::atol(argv[1]); step < steps; step++) {
    seed = seed * 1664525 + 1013904223;
    std::string name = "a-cell-of-the-mesh-" + std::to_string((seed >> 8) % 20000);
    std::vector<double> &values = cells[name];
    for (unsigned i = 0; i < (seed >> 28); i++) values.push_back(step + i);
    if (values.size() > 24) {
      for (double value : values) total += value;
      cells.erase(name);
    }
  }
  std::printf("%g\n", total);
}
