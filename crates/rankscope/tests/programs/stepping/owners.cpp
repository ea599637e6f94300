// At -O2, rows of the library's headers lie in the region's own code.
#include <cstdio>
#include <memory>
#include <vector>

struct Body {
  virtual ~Body() = default;
  virtual double mass() const = 0;
};

struct Star : Body {
  double size = 3;
  double mass() const override {
    return size * 2; // @mass
  }
};

__attribute__((noinline)) void weigh(const std::vector<std::unique_ptr<Body>> &bodies) {
  std::vector<double> masses(bodies.size());
#pragma omp parallel for num_threads(2)
  for (size_t i = 0; i < bodies.size(); i++)
    masses[i] = bodies[i]->mass(); // @weigh
  std::printf("%g\n", masses[3]); // @after
}

int main() {
  std::vector<std::unique_ptr<Body>> bodies;
  for (int i = 0; i < 4; i++) bodies.push_back(std::make_unique<Star>());
  weigh(bodies);
}
