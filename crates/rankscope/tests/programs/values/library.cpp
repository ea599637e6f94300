// Lines such as `//? EXPRESSION => TEXT` say what --print must give. `...` at the end matches any rest.
#include <array>
#include <atomic>
#include <complex>
#include <cstdlib>
#include <deque>
#include <forward_list>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <unordered_map>
#include <valarray>
#include <variant>
#include <vector>

namespace shapes {
struct Shape { virtual ~Shape() = default; int id = 1; };
struct Tagged { virtual void tag() {} long mark = 9; };
template <unsigned N> struct Polygon : Shape, Tagged { double side = 2; static inline int made = 5; };
enum Side { Left = 1, Right = 2, Top = 4 };
const double scale = 0.5;
}  // namespace shapes
struct Square : shapes::Shape, shapes::Tagged { int side = 4; };
struct Remarked : shapes::Tagged { long mark = 2; };
struct Wide { alignas(32) double x; };
struct Fussy { int state = 3; void operator()(int *p) const { delete p; } };
struct Mine { template <class T> struct vector { T only; }; };

struct Solver {
  int sweeps = 6;
  void run() {
    std::vector<std::vector<int>> nested{{1, 2}, {}, {3}};
    //? nested => {{1, 2}, {}, {3}}
    //? nested[2][0] + nested.back().size() => 4
    //? nested[3] => <index 3 is outside the bounds 0:2>
    std::vector<double> big(1000, 1.5);
    big[17] = big[900] = NAN, big[5] = -4, big[999] = INFINITY;
    //? big => {1.5, 1.5, 1.5, ...} (1000 elements; from -4 to 1.5; 2 NaN, the first at [17]; 1 infinite at [999])
    //? big[4:7] => {1.5, -4, 1.5}
    //? count(isnan(big)) => 2
    std::vector<bool> bits{true, false, true};
    //? bits => {true, false, true}
    std::vector<std::string> words{"short", "one that is too long for the small buffer"};
    //? words => {"short", "one that is too long for the small buffer"}
    //? words[0] == "short" && words[1].size() > 30 => true
    std::string_view view = std::string_view(words[1]).substr(4, 4);
    //? view => "that"
    std::array<short, 3> fixed{7, 8, 9};
    std::span<short> part(fixed.data() + 1, 2);
    //? fixed => {7, 8, 9}
    //? part => {8, 9}
    std::deque<long> queue;
    for (long i = 0; i < 2000; i++) queue.push_front(i);
    //? queue.size() => 2000
    //? queue[0] - queue[1500] => 1500
    std::list<std::pair<char, double>> pairs{{'a', 1}, {'b', 2}};
    //? pairs => {{first = 97 'a', second = 1}, {first = 98 'b', second = 2}}
    std::forward_list<long double> chain{1.5, 2.5};
    //? chain => {1.5, 2.5}
    std::set<int> ordered{5, 3, 9, 1};
    //? ordered => {1, 3, 5, 9}
    std::map<std::string, std::vector<int>> owners{{"north", {3}}, {"south", {8, 9}}};
    //? owners => {["north"] = {3}, ["south"] = {8, 9}}
    //? owners["south"][1] => 9
    std::map<char, float> small{{'k', 0.1f}};
    //? small => {[107 'k'] = 0.1}
    std::unordered_map<int, double> hashed{{4, 0.25}};
    //? hashed => {[4] = 0.25}
    std::optional<int> nothing, something = 4;
    //? nothing => <no value>
    //? *something + something.has_value() => 5
    std::variant<int, std::string, double> choice = "text", other = 2.5;
    //? choice => "text"
    //? other => 2.5
    std::tuple<int, double, std::string> several{1, 2.5, "three"};
    //? several => {1, 2.5, "three"}
    std::complex<double> z(3, -4);
    //? z => (3, -4)
    //? abs(z) => 5
    std::valarray<int> numbers{4, 5};
    //? numbers => {4, 5}
    std::atomic<int> counter = 8;
    //? counter + 1 => 9
    std::unique_ptr<int, Fussy> fussy(new int(6));
    std::unique_ptr<int[]> row(new int[2]{1, 2});
    std::unique_ptr<int> empty;
    //? *fussy + row[1] => 8
    //? empty => NULL
    std::shared_ptr<shapes::Tagged> tagged = std::make_shared<shapes::Polygon<3>>();
    //? tagged->side * tagged->id + tagged->mark => 11
    //? *tagged => Polygon<3...
    //? tagged->made => 5
    Square square, *whole = &square;
    shapes::Tagged *second = whole;
    //? ((shapes::Tagged *)whole)->mark + static_cast<Square *>(second)->side => 13
    //? reinterpret_cast<Square *>(second) == whole => false
    Remarked remarked;
    shapes::Tagged *hidden = &remarked;
    //? (*hidden).mark * 100 + hidden->mark * 10 + remarked.mark => 992
    std::weak_ptr<int> gone = std::make_shared<int>(1);
    std::weak_ptr<shapes::Tagged> watcher = tagged;
    //? gone => <expired>
    //? watcher->mark => 9
    std::list<Wide> wide{{2.5}};
    //? wide => {{x = 2.5}}
    std::vector<bool> many(1 << 21);
    //? many[2000000] => <only the first 1048576 elements can be reached>
    //? owners["west"] => <no such element was found>
    //? small["k"] => <it is not an array>
    auto sides = shapes::Side(shapes::Left | shapes::Top);
    //? sides => Left | Top
    //? sides & shapes::Right => 0
    Mine::vector<int> mine{4};
    //? mine => {only = 4}
    int captured = shapes::Polygon<3>::made++ - shapes::Polygon<3>::made-- + 12;
    auto fail = [this, &captured, copy = z.real() * shapes::scale] {
      //? captured + copy + sweeps => 18.5
      //? shapes::scale => 0.5
      if (captured + copy + sweeps > 0) std::abort();
    };
    fail();
  }
};

int main() { Solver().run(); }
