#include <cstdio>
#include <cstdlib>
#include <memory>
#include <new>
#include <stdexcept>
#include <string>
#include <vector>

struct alignas(128) Wide { char bytes[128]; };
struct Link { std::shared_ptr<Link> other; };

static void correct() {
  delete new Wide;
  delete[] new (std::nothrow) Wide[3];
  volatile size_t huge = size_t(1) << 60;
  if (new (std::nothrow) char[huge]) std::abort();
  try {
    std::printf("%p\n", (void *)new char[huge]);
  } catch (const std::bad_alloc &) {
    std::puts("caught");
  }
}

static void mismatch() {
  int *numbers = new int[4];
  delete numbers; // @single
  std::free(new double); // @free
  std::string *names = new std::string[2];
  operator delete(names); // @cookie
  auto ring = std::make_shared<Link>(); // @ring
  ring->other = ring;
}

int main(int argc, char **argv) {
  correct();
  if (argv[1][0] == 'm') mismatch();
  if (argv[1][0] == 'r') {
    std::vector<long> cells(4, 1); // @cells
    long &first = cells[0];
    cells.push_back(2); // @grown
    std::printf("%ld\n", first); // @reference
  }
}
