// stranger NAME: connects to a test's own agent, and succeeds if the agent hangs up without being told anything.
// stranger NAME FILE: holds that name instead, creates the file, and waits to be ended.
#include <fcntl.h>
#include <poll.h>
#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

int main(int argc, char **argv) {
  struct sockaddr_un address = {AF_UNIX};
  strncpy(address.sun_path + 1, argv[1], sizeof address.sun_path - 2);
  struct pollfd line = {socket(AF_UNIX, SOCK_SEQPACKET, 0), POLLIN};
  socklen_t length = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(argv[1]);
  if (argc > 2)
    return bind(line.fd, (void *)&address, length) || listen(line.fd, 1000) || creat(argv[2], 0600) < 0 || sleep(100);
  if (connect(line.fd, (void *)&address, length))
    return 2;
  char byte;
  return poll(&line, 1, 60000) == 1 && read(line.fd, &byte, 1) == 0 ? 0 : 1;
}
