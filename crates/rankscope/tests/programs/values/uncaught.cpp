#include <stdexcept>

namespace solver {
struct Diverged : std::range_error { using range_error::range_error; };
}

int main() { throw solver::Diverged("residual grew"); }
