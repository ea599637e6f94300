// Lines such as `//? EXPRESSION => TEXT` say what --print must give. `...` at the end matches any rest.
#include <complex.h>
#include <stdlib.h>

typedef struct node { int id; struct node *next; } node_t;
enum mode { FAST, EXACT };
extern int in_library(void);

int main(void) {
  node_t a = {1}, b = {2, &a};
  a.next = &b;
  void *opaque = &b;
  //? ((node_t *)opaque)->next->next->id => 2
  //? ((struct node *)opaque)->id % 2 == 0 ? -1.5 : 2 => -1.5
  //? *opaque => <cast the `void *` to another pointer first>
  //? a.missing => <it has no member `missing`>
  //? a.next == &b && sizeof(node_t) == 16 => true
  int grid[2][3] = {{1, 2, 3}, {4, 5, 6}}, *flat = grid[0];
  //? grid => {{1, 2, 3}, {4, 5, 6}}
  //? flat[1:6:2] => {2, 4, 6}
  //? *(flat + 4) + (&grid[1][1] - flat) => 9
  //? sum(grid) + max(grid) + min(flat[2:4]) + count(grid > 2) => 34
  //? grid[2][0] => <index 2 is outside the bounds 0:1>
  //? *(1 + grid[1]) => 5
  //? flat[5:2:-1] => {6, 5, 4}
  int handle = (int)0x84000000;
  struct { unsigned level : 3; } packed = {2};
  unsigned char mask[4] = {65, 0, 66}, word[4] = "AB";
  //? handle == 0x84000000 => true
  //? packed.level - 4 => -2
  //? '\r' + '\x41' + '\033' => 105
  //? int(7.5) / 2 => 3
  //? mask => {65 'A', 0, 66 'B', 0}
  //? word => "AB"
  unsigned few = 3;
  //? few - 4 => 4294967295
  //? -7 / 2 + (1 << 4) + 0x10 + (char)257 => 30
  //? few / 0 => <division by zero>
  //? sqrt(few * 3) + pow(2, few) + abs(-1) => 12
  //? few = 4 => <an expression cannot change the program>
  //? few + => <expected a value at the end>
  //? exit(1) => <`exit` is neither a visible array nor a built-in function>
  //? nowhere => <no variable `nowhere` is visible here>
  char name[16] = "tab\there", *escape = "\033[2J";
  //? name => "tab\there"
  //? escape => "\u{1b}[2J"
  //? strlen(name) => 8
  float third = 1.0f / 3;
  long double vast = 1e4000L;
  double complex z = 1 - 2 * I;
  enum mode mode = EXACT;
  //? third => 0.33333334
  //? vast => 1e4000
  //? z => (1, -2)
  //? mode == EXACT => true
  //? $sp != 0 && $rsp == $sp => true
  //? library_total => 77
  //? library_private => {1.5, 2.5}
  //? library_calls => 31
  //? other_file_setting => 2.25
  in_library();
  abort();
}
