#include <stdexcept>

struct MeshError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

int main(int count, char **) {
  try {
    throw std::logic_error("caught");
  } catch (const std::exception &) {
  }
  if (count > 0)
    throw MeshError("cell 7 is inverted"); // @here
}
