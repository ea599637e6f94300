// Waits in an OpenMP runtime.
#include <omp.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

static omp_lock_t row_lock, column_lock;
static omp_nest_lock_t tree_lock;
static pthread_mutex_t log_lock;

int main(int argc, char **argv) {
  omp_init_lock(&row_lock);
  omp_init_lock(&column_lock);
  omp_init_nest_lock(&tree_lock);
#pragma omp parallel num_threads(2)
  {
    int is_first = omp_get_thread_num() == 0;
    if (!strcmp(argv[1], "order")) {
      omp_set_lock(is_first ? &row_lock : &column_lock);
#pragma omp barrier
      omp_set_lock(is_first ? &column_lock : &row_lock);
    }
    if (!strcmp(argv[1], "nested")) {
      if (is_first) omp_set_nest_lock(&tree_lock);
#pragma omp barrier
      if (!is_first) omp_set_nest_lock(&tree_lock);
    }
    if (!strcmp(argv[1], "critical")) {
      if (is_first) omp_set_lock(&row_lock);
#pragma omp barrier
#pragma omp critical(update)
      omp_set_lock(&row_lock);
    }
    if (!strcmp(argv[1], "slow") && !is_first) sleep(1000);
    if (!strcmp(argv[1], "left") && !is_first) pthread_mutex_lock(&log_lock);
  }
  pthread_mutex_lock(&log_lock);
  sleep(1000);
}
