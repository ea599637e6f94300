/* Loops, recursion, jumps, calls through pointers and into libraries. */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static jmp_buf escape;
static volatile int sink;
volatile int depth = 3;

__attribute__((noinline)) static int factorial(int n) {
  if (n <= 1)
    return 1;
  int below = factorial(n - 1);
  sink = below;
  return n * below;
}

static inline int clamp(int value, int most) {
  if (value > most) {
    sink = most;
    return most;
  }
  sink = value;
  return value;
}

__attribute__((noinline)) static int classify(int n) {
  switch (n) {
  case 0: return 10;
  case 1: sink = 4; break;
  case 2: sink = 7; break;
  case 3: sink += 2; break;
  case 4: sink -= 9; break;
  default: return -1;
  }
  return sink;
}

__attribute__((noinline)) static void give_up(int code) {
  sink = code;
  longjmp(escape, code);
}

__attribute__((noinline)) static int last_call(int n) {
  sink = n;
  return factorial(n + 1);
}

int (*volatile chosen)(int) = classify;

int main(void) {
  int total = 0;
  for (int i = 0; i < depth; i++) {
    total += clamp(i * 3, 4);
    total += chosen(i);
  }
  total += factorial(depth);
  for (int i = 0; i < 40; i++) sink += i;
  char *text = malloc(32);
  snprintf(text, 32, "%d",
           total);
  int n = depth;
  do {
    n--;
  } while (n > 1);
  if (setjmp(escape) == 0)
    give_up(2);
  else
    total++;
  total += last_call(n);
  printf("%s %d\n", text, total);
  free(text);
  return 0;
}
