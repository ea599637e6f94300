// Types that the psABI of x86-64 passes and returns in ways of their own.
typedef int two_ints __attribute__((vector_size(8)));
typedef double two_doubles __attribute__((vector_size(16)));
typedef double four_doubles __attribute__((vector_size(32)));

struct tag {} nothing;
struct after_tag { tag first; double value; } late = {{}, 2.5};
struct alignas(16) padded { long value; } roomy = {3};
struct __attribute__((packed)) shifted { char letter; float value; } odd = {'a', 1.5};
struct __attribute__((packed)) straddling { char letter; long value : 60; } bits = {'a', -(1L << 58)};
struct short_vector { two_ints both; } pair = {{4, 5}};
union either { two_doubles both; double first; } lanes = {{6, 7}};
struct long_vector { four_doubles all; } wide = {{1, 2, 3, 4}};
struct alignas(32) aligned { long value; } spaced = {8};
struct plain { long values[3]; } three = {{1, 2, 3}};
struct movable {
    long value;
    movable(long value) : value(value) {}
    movable(const movable &) = delete;
    movable(movable &&) = default;
};

double with_tag(tag, double x) { return x; }
after_tag doubled(after_tag it, double by) { return {{}, it.value * by}; }
double with_padding(padded it, double x) { return it.value + x; }
shifted raised(shifted it, int by) { return {it.letter, it.value + by}; }
straddling halved(straddling it, int by) { return {it.letter, it.value / by}; }
short_vector swapped(short_vector it) { return {two_ints{it.both[1], it.both[0]}}; }
either stretched(either it, double by) { return {it.both * by}; }
double last(long_vector it) { return it.all[3]; }
long beside(plain first, aligned second) { return first.values[2] + second.value; }
movable made(long value) { return value; }

int main() {
    return 0; // @end
}
