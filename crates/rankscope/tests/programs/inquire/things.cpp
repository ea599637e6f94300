// Overloads, templates, classes and containers, for a debugger that stops at the marked lines.
#include <array>
#include <complex>
#include <cstdio>
#include <map>
#include <memory>
#include <string>
#include <vector>

#define KEPT __attribute__((noinline, used))

namespace grid {
struct Shape {
    int sides = 0;
    virtual ~Shape() = default;
    KEPT virtual double area() const { return 0; }
};

class Tile : public Shape {
public:
    KEPT explicit Tile(double width) : width(width) { sides = 4; }
    KEPT double area() const override { return width * width; }
    KEPT int grow(int by) {
        width += by; // @method
        return sides;
    }
    KEPT int grow(double factor) {
        width *= factor;
        return -sides;
    }
    KEPT double operator()(int times) const { return times * width; }

private:
    double width;
};

template <class T> KEPT T norm(T value) {
    return value < 0 ? -value : value; // @template
}
} // namespace grid

KEPT std::string label(int number) { return "tile " + std::to_string(number); }
KEPT double first_of(const std::vector<double> &values) { return values[0]; }

int main() {
    std::vector<double> values{4, 1, 0, 3};
    std::vector<std::array<int, 2>> edges{{1, 2}, {3, 4}, {5, 6}};
    std::vector<std::complex<double>> waves{{1, 2}, {3, 4}};
    std::map<std::string, int> ages{{"ada", 36}, {"bob", 7}};
    std::unique_ptr<grid::Shape> shape = std::make_unique<grid::Tile>(2.0);
    grid::Tile tile(3.0);
    auto shifted = [&](int by) {
        return values[0] + by; // @lambda
    };
    double total = grid::norm(-2) + grid::norm(-2.5) + shifted(1);
    total += tile.grow(1) + tile.grow(2.0) + tile(2);
    std::printf("%g %s %g\n", total, label(3).c_str(), shape->area() + first_of(values)); // @end
}
