// Each case blocks in one system call.
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static char buffer[1 << 20];

static int start_sleeper(void) {
  int ready[2], child = pipe2(ready, O_CLOEXEC) ? -1 : fork();
  if (!child) execlp("sleep", "sleep", "1000", NULL);
  close(ready[1]);
  read(ready[0], buffer, 1);
  return child;
}

int main(int argc, char **argv) {
#define IS(name) !strcmp(argv[1], name)
  struct sockaddr_in place = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  socklen_t length = sizeof place;
  int ends[2], attempts = 7;
  pipe(ends);
  mkfifo("monitor.fifo", 0600);
  if (IS("fifo")) attempts += open("monitor.fifo", O_WRONLY); // @fifo
  if (IS("input")) read(0, buffer, 1);
  if (IS("pipe")) { start_sleeper(); close(ends[0]); write(ends[1], buffer, sizeof buffer); }
  if (IS("pair")) { socketpair(AF_UNIX, SOCK_STREAM, 0, ends); start_sleeper(); close(ends[1]); read(ends[0], buffer, 1); }
  if (IS("poll")) poll(&(struct pollfd){open("monitor.fifo", O_RDWR), POLLIN}, 1, -1);
  if (IS("child")) waitpid(start_sleeper(), NULL, 0);
  if (IS("sleep")) sleep(600);
  if (IS("pause")) pause();
  if (IS("stop")) raise(SIGSTOP);
  if (IS("vfork") && !vfork()) sleep(1000);
  if (IS("terminal")) {
    int master = posix_openpt(O_RDWR | O_NOCTTY);
    unlockpt(master);
    read(open(ptsname(master), O_RDWR | O_NOCTTY), buffer, 1);
  }
  if (IS("lock")) {
    if (!fork()) { lockf(open("results.lock", O_RDWR | O_CREAT, 0600), F_LOCK, 0); write(ends[1], "", 1); pause(); }
    read(ends[0], buffer, 1);
    lockf(open("results.lock", O_RDWR), F_LOCK, 0);
  }
  int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
  bind(listener, (struct sockaddr *)&place, length);
  getsockname(listener, (struct sockaddr *)&place, &length);
  listen(listener, 1);
  if (IS("socket")) connect(client, (struct sockaddr *)&place, length);
  int served = accept(listener, NULL, NULL);
  start_sleeper();
  close(served);
  read(client, buffer, 1);
}
