// What breakpoints, watchpoints and calls have to get along with.
#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <stdexcept>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

long counter;
double field[2000000];
static volatile int handled;

extern "C" double blend(double a, int b) { return a / 2 + b; }
extern "C" int crash(int *nowhere) { return *nowhere; }

static int shared(int value) {
  return value + 1; // @shared
}

static int scoped(int start) {
  int local = start;
  local += 5; // @scoped
  return local;
}

static void handler(int) { handled = 1; }

int main(int, char **words) {
  for (int i = 0; i < 2000000; i++) field[i] = i; // @long
  std::vector<int> order = {2, 1};                // @vector
  std::sort(order.begin(), order.end(), [](int a, int b) { // @sort
    return a < b; // @compare
  });
  std::signal(SIGALRM, handler);
  std::raise(SIGALRM); // @raise
  int status = -1;     // @raised
  if (fork() == 0) _exit(shared(6));
  wait(&status);
  int from_shell = std::system("exit 3");
  int own = shared(1);
  std::thread([] {
    counter = 41; // @write
  }).join();
  own += scoped(counter); // @read
  auto plugin = reinterpret_cast<int (*)(int)>(dlsym(dlopen(words[1], RTLD_NOW), "plugin"));
  own += plugin(2);
  try {
    throw std::out_of_range("no"); // @throw
  } catch (const std::exception &) {
    own++;
  }
  std::printf("%d %d %d %d\n", WEXITSTATUS(status), WEXITSTATUS(from_shell), own, handled);
  return 0;
}
