/* A recursion that a report folds, and one that is too deep for a debugger to list. */
static int down(int n) {
  if (n == 0)
    return 0; // @bottom
  return down(n - 1) + 1;
}

int main(void) { return down(60) + down(5000) != 5060; }
