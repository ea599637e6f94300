// Values of many types, and functions to call, for a debugger that stops at the marked lines.
#include <complex.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum phase { SOLID, LIQUID, GAS = 5 };
typedef struct cell {
    double mass;
    int id;
    unsigned dirty : 1;
    int level : 4;
    enum phase phase;
    char name[8];
    struct cell *next;
    union {
        float speed;
        uint32_t bits;
    };
} cell;
struct pair { int count; double sum; };
struct point { float x, y, z; };
struct block { long words[5]; };
struct exact { long double value; };
struct lanes { double both __attribute__((vector_size(16))); };

size_t steps = 7;
_Thread_local int worker = 3;
double table[3][4];
const char *const title = "heat";
int (*chooser)(int, int);

static inline __attribute__((always_inline)) int twice(int number) {
    int doubled = 2 * number; // @inlined
    return doubled;
}

#define KEPT __attribute__((noinline, used))
KEPT int larger(int a, int b) { return a > b ? a : b; }
KEPT double scaled(float factor, double value) { return factor * value; }
KEPT long many(int a, long b, char c, short d, int e, int f, int g, double x, long h) {
    return a + b + c + d + e + f + 10 * g + (long)x + 100 * h;
}
KEPT int length_of(const char *text) { return (int)strlen(text); }
KEPT struct pair paired(int count) { return (struct pair){count, count / 2.0}; }
KEPT struct point moved(struct point from, float by) { return (struct point){from.x + by, from.y, from.z - by}; }
KEPT struct block counted(long from) { return (struct block){{from, from + 1, from + 2, from + 3, from + 4}}; }
KEPT long last_of(struct block block) { return block.words[4]; }
KEPT struct exact quarter(int of) { return (struct exact){of / 4.0L}; }
KEPT struct lanes spread(int by) { return (struct lanes){{-by, by}}; }
KEPT long double halved(long double value) { return value / 2; }
KEPT double complex turned(double complex value) { return value * I; }
KEPT void reset(cell *it) { it->id = -1; }

KEPT double relax(cell *first, double *field, int n) {
    double total = 0;
    for (int i = 0; i < n; i++) { // @loop
        // A line without code. @comment
        total += field[i] * first->mass + twice(i); // @body
    }
    steps += twice(n);
    return total; // @return
}

int main(void) {
    enum { N = 1000 };
    cell second = {.mass = 0.5, .id = 2, .name = "second"};
    cell first = {1.5, 1, 1, -3, GAS, "first", &second, {2.0f}};
    struct point origin = {1, 2, 3};
    struct block block = counted(10);
    double complex wave = 1 + 2 * I;
    long double precise = 0.25;
    double *field = malloc(N * sizeof *field);
    for (int i = 0; i < N; i++) field[i] = i;
    for (int i = 0; i < 12; i++) table[i / 4][i % 4] = i == 6 ? NAN : i;
    chooser = larger;
    double total = relax(&first, field, N); // @call
    printf("%g %d %d %s %g %Lg %g %ld\n", total, first.id, first.level, first.name, origin.x, precise, creal(wave), block.words[0]); // @end
    free(field);
    return 0;
}
