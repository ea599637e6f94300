#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

struct Diverged : std::exception {
  const char *what() const noexcept override { return "residual is 1e300"; }
};

namespace solver {
__attribute__((noinline)) void step(int n) {
  if (n > 0) throw Diverged(); // @step
}
__attribute__((noinline)) void guarded(int n) noexcept {
  std::string name(100, 'x');
  step(n);
}
} // namespace solver

int main(int argc, char **argv) {
  std::string mode = argv[1];
  try { throw std::runtime_error("caught long ago"); } catch (...) {}
  if (mode == "at") return std::vector<int>(3).at(argc + 5); // @at
  if (mode == "noexcept") solver::guarded(argc);
  if (mode == "thread") std::thread(solver::step, argc).join();
  if (mode == "rethrow") try { solver::step(argc); } catch (...) { throw; }
  if (mode == "unjoined") std::thread([] {});
  if (mode == "abort") abort(); // @abort
}
