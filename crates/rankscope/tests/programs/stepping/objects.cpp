// Constructors, virtual calls, templates, lambdas and exceptions.
#include <cstdio>

static volatile int sink;

struct Guard {
  int id;
  explicit Guard(int id) : id(id) {
    sink = id;
  }
  ~Guard() {
    sink = -id;
  }
};

struct Named {
  virtual ~Named() = default;
  int name = 1;
};

struct Shape {
  virtual ~Shape() = default;
  virtual int area() const = 0;
};

struct Square : Named, Shape {
  int side = 3;
  int area() const override {
    sink = side;
    return side * side;
  }
};

template <typename T> T twice(T value) {
  sink = 2;
  return value + value;
}

__attribute__((noinline)) int checked(int value) {
  if (value > 2)
    throw value;
  return value;
}

__attribute__((noinline)) int guarded(int value) {
  Guard guard(value);
  return checked(value) + 1;
}

Square square;
Shape *volatile shape = &square;
Square *volatile direct = &square;

int main() {
  int total = direct->area();
  total += twice(sink);
  auto add = [&](int more) {
    total += more;
    sink = total;
  };
  add(4);
  total += guarded(1);
  total += shape->area();
  for (int i = 2; i < 4; i++) {
    try {
      total += guarded(i);
    } catch (int thrown) {
      total -= thrown;
    }
  }
  std::printf("%d\n", total);
  return 0;
}
