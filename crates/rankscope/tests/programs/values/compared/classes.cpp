#include <array>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "halt.h"

namespace physics {
enum class Phase : unsigned char { Solid, Gas = 200 };
double gravity = 9.81;
thread_local int depth = 4;

struct Named { long id = 7; virtual ~Named() = default; };
struct Massive : virtual Named { double mass = 2.5; };
struct Charged : virtual Named { float charge = -1; };
struct Ion : Massive, Charged {
  static int count;
  Phase phase = Phase::Gas;
  std::array<int, 3> cell{{1, 2, 3}};
  template <class Action> SEPARATE double visit(Action action, const double &scale) { return action(mass * scale) + id; }
};
int Ion::count = 12;
}  // namespace physics

template <class T, int N> struct Grid { T values[N]; T &at(int index) { return values[index]; } };
struct Small { int a; float b; };
volatile double sink;

SEPARATE double kernel(Small small, Grid<short, 4> &grid, std::vector<double> &&moved, char16_t letter) {
  short &second = grid.at(1);
  bool is_large = moved.size() > 2;
  std::pair<int, double> best{small.a * 2, moved[1]};
  HALT();
  return best.first * best.second + second + is_large + small.b + letter;
}

SEPARATE double simulate(physics::Ion &ion, const std::string &label, int steps) {
  Grid<short, 4> grid{{4, -3, 2, 1}};
  std::map<int, double> table{{1, 0.5}, {2, 0.25}};
  double offset = steps * physics::gravity;
  auto action = [&grid, offset, steps](double weight) {
    return kernel({steps, float(weight)}, grid, {offset, weight, 3}, u'x') + offset;
  };
  return ion.visit(action, offset) + label.size() + table.size() + physics::depth;
}

int main(int argc, char **) {
  physics::Ion ion;
  physics::Charged *charged = &ion;
  auto shared = std::make_shared<Small>(Small{argc, 2});
  std::string label(20 + argc, 'x');
  sink = simulate(ion, label, argc + 2) + charged->charge + shared->a;
}
