// Gives up with a message, in the way that its argument names.
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

// More of both kinds than there are registers for.
#define FORMAT "Error: cells %d %d %d %d %d %d %d %d %s at %g %g %g %g %g %g %g %g %g %Lg: %m\n"
#define VALUES 1, 2, 3, 4, 5, 6, 7, 8, "overlap", .1, .2, .3, .4, .5, .6, .7, .8, .9, 2.5L

static void say(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
}

int main(int argc, char **argv) {
  const char *how = argv[1];
  if (strstr(how, "lines")) setvbuf(stdout, NULL, _IOLBF, 0);
  printf("step %d\n", argc);
  errno = EDOM;
  if (strstr(how, "fprintf")) fprintf(stderr, FORMAT, VALUES);
  else if (strstr(how, "printf")) printf(FORMAT, VALUES);
  else if (strstr(how, "puts")) puts("FATAL: no mesh");
  else fputs("FATAL: ", stderr), say("no %s\n", "mesh");
  for (int step = 0; strstr(how, "early") && step < 20; step++)
    fprintf(strstr(how, "fprintf") ? stderr : stdout, "step %d\n", step);
  if (strstr(how, "lost")) _exit(1);
  return 1;
}
