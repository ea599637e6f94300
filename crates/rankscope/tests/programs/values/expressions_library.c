int library_total = 77;
static double library_private[2] = {1.5};
_Thread_local long library_calls = 30;

int in_library(void) {
  library_private[1] = 2.5;
  return ++library_calls;
}
