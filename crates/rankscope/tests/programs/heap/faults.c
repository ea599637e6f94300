// One heap fault for each mode. Built with -O0, so that all of them are made.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

struct node { struct node *next; char *name; };

static int table[8];
static void *crowd[60000];
char *kept;
double library_sum(const double *x, int n);

static void fill_crowd(void) {
  for (int i = 0; i < 60000; i++) crowd[i] = malloc(24 + i % 40); // @crowd
}

static void *overflow(void *unused) {
  double *flux = malloc(100 * sizeof *flux); // @flux
  for (int i = 0; i <= 100; i++)
    flux[i] = i; // @overflow
  free(flux);
  return unused;
}

static void swallow(int number) { _exit(0); }

static void survivable(void) {
  char *name = malloc(13); // @name
  strcpy(name, "hydrogen-atom");
  free(name);
  int *owner = malloc(64), *alias = owner;
  free(owner); // @first
  free(alias); // @again
  char *text = strdup("a text");
  free(text + 2); // @inside
  free(text);
  int local[4], *pointer = local;
  free(pointer); // @stack
  pointer = table;
  free(pointer); // @static
  pointer = (int *)0x12345670;
  free(pointer); // @wild
  long *ghost = calloc(10, sizeof *ghost); // @ghost
  ghost[-1] += 1;
  kept = (char *)ghost;
}

static void leak(void) {
  struct node *list = NULL;
  for (int i = 0; i < 10; i++) {
    struct node *node = malloc(sizeof *node); // @node
    node->name = strdup("lost with its node"); // @label
    node->next = list;
    list = node;
  }
  kept = (char *)malloc(1000) + 500;
}

static void *xmalloc(size_t size) { return malloc(size); }

static void leak_through_wrapper(void) {
  for (int i = 0; i < 2; i++) kept = xmalloc(300);
  kept = xmalloc(70);
  kept = NULL;
}

static void small_node(void) {
  long *row = malloc(sizeof row); // @small
  for (int i = 0; i < 4; i++) row[i] = i; // @past
}

static void unset(void) {
  double *field = malloc(64 * sizeof *field); // @field
  for (int i = 0; i < 63; i++) field[i] = i;
  double total = 0;
  for (int i = 0; i < 64; i++)
    total += field[i]; // @unset
  printf("%g\n", total);
  free(field);
}

int main(int argc, char **argv) {
  const char *mode = argv[1];
  pthread_t thread;
#define IS(name) (strcmp(mode, name) == 0)
  if (IS("overflow")) overflow(NULL);
  if (IS("handled")) signal(SIGSEGV, swallow), overflow(NULL);
  if (IS("thread")) pthread_create(&thread, NULL, overflow, NULL), pthread_join(thread, NULL);
  if (IS("child")) {
    if (fork() == 0) overflow(NULL), _exit(0);
    wait(NULL);
  }
  if (IS("late")) fill_crowd(), overflow(NULL);
  if (IS("odd")) {
    int *counts = calloc(9, sizeof *counts);
    printf("%d\n", counts[9]); // @odd
    free(counts);
  }
  if (IS("underflow")) {
    float *row = calloc(8, sizeof *row);
    printf("%g\n", row[-1]); // @underflow
    free(row);
  }
  if (IS("stale")) {
    double *grid = calloc(1 << 17, sizeof *grid), *old = grid;
    grid = realloc(grid, (1 << 18) * sizeof *grid); // @grown
    printf("%g\n", old[5]); // @stale
  }
  if (IS("crowd")) {
    fill_crowd();
    memset(crowd[50000], 0, 600);
    char *gone = crowd[59000];
    free(gone); // @gone
    gone[3] = 1;
  }
  if (IS("library")) {
    double *x = calloc(6, sizeof *x);
    printf("%g\n", library_sum(x, 5));
    free(x);
  }
  if (IS("survivable")) survivable();
  if (IS("leak")) leak();
  if (IS("wrapper")) leak_through_wrapper();
  if (IS("sizeof")) small_node();
  if (IS("unset")) unset();
  puts("done");
}
