// A driver that answers as a real one did. The debugger's helper loads it too, and there it replays the
// file $REPLAY, which RANKSCOPE_GPU_RECORD made. The two copies meet through files in $REPLAY_FOLDER.
//
// Calls that change something must come in their recorded order. Others may come in any, and get what
// they got since the GPU last ran. A call that the real driver never saw is noted in the file "diverged".
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

volatile uint32_t cudbgIpcFlag, cudbgApiClientPid, cudbgApiClientRevision, cudbgSessionId, cudbgDebuggerCapabilities,
    cudbgDebuggerInitialized, cudbgAttachHandlerAvailable, cudbgResumeForAttachDetach,
    cudbgReportedDriverInternalErrorCode, cudbgUseExternalDebugger;

static char *path_of(const char *name, unsigned helper) {
  static __thread char path[4096];
  snprintf(path, sizeof path, helper ? "%s/%s.%u" : "%s/%s", getenv("REPLAY_FOLDER"), name, helper);
  return path;
}

static void touch(const char *name, unsigned helper) { fclose(fopen(path_of(name, helper), "a")); }
static int exists(const char *name, unsigned helper) { return !access(path_of(name, helper), F_OK); }

// The program's side.

static void *handle_events(void *unused) {
  pthread_setname_np(pthread_self(), "cuda-EvtHandlr");
  while (!cudbgResumeForAttachDetach) usleep(1000);
  touch("started", cudbgApiClientPid);
  return unused;
}

void cudbgApiInit(uint32_t how) { cudbgResumeForAttachDetach = how == 2 && cudbgDebuggerCapabilities & 1; }

void cudbgApiDetach(void) { cudbgResumeForAttachDetach = 3; }

static volatile int is_idling;

static void *idle(void *unused) {
  is_idling = 1;
  for (;;) pause();
  return unused;
}

// From here until a context is made, the real driver has a thread, and takes no debugger.
static int has_no_context;
void start_without_context(void) {
  pthread_t thread;
  has_no_context = !pthread_create(&thread, 0, idle, 0);
  // Only a thread that has got as far as our code is known for the driver's.
  while (!is_idling) usleep(100);
}

// Says whether a debugger listens.
int start_driver(void) {
  pthread_t thread;
  if (has_no_context && cudbgIpcFlag) abort();
  cudbgUseExternalDebugger = cudbgIpcFlag;
  cudbgAttachHandlerAvailable = 1;
  if (cudbgIpcFlag) touch("started", cudbgApiClientPid);
  else pthread_create(&thread, 0, handle_events, 0), usleep(100000);
  return cudbgIpcFlag;
}

void wait_for_kernels(void) {
  while (!exists("finished", cudbgApiClientPid)) usleep(1000);
}

// The helper's side.

enum { INITIALIZE = 0, RESUME = 3, SET_CALLBACK = 73, NEXT_EVENT = 94, NO_EVENT = 0x16 };

static struct Call {
  int function, status, count;
  char *arguments[8];
} *calls;
static int count, next, last_run;
static void (*volatile callback)(void *);
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int runs(int function) { return function == 2 || function == RESUME || function == 96 || function == 132; }

static int is_ordered(int function) {
  int writes = (function >= 25 && function <= 28) || function == 100 || function == 102 || function == 107;
  return runs(function) || writes || function == NEXT_EVENT;
}

static int is_idle(int at) { return !is_ordered(calls[at].function) || calls[at].status == NO_EVENT; }

static int byte_at(const char *hex) { return strtol((char[]){hex[0], hex[1], 0}, 0, 16); }

static int matches(struct Call *call, int function, uint64_t *given) {
  int same = call->function == function;
  for (int i = 0; same && i < call->count; i++) {
    char *text = call->arguments[i];
    if (*text == '<')
      for (size_t at = 0; text[1 + 2 * at]; at++) same &= ((uint8_t *)given[i])[at] == byte_at(text + 1 + 2 * at);
    else if (*text != '>' && *text != '&') same = strtoull(text, 0, 16) == given[i];
  }
  return same;
}

static int answer(struct Call *call, uint64_t *given) {
  for (int i = 0; i < call->count; i++) {
    char *text = call->arguments[i];
    for (size_t at = 0; *text == '>' && text[1 + 2 * at]; at++) ((uint8_t *)given[i])[at] = byte_at(text + 1 + 2 * at);
  }
  return call->status;
}

static int next_ordered(void) {
  int at = next;
  while (at < count && !is_ordered(calls[at].function)) at++;
  return at;
}

static int look_up(int function, uint64_t *given) {
  int change = next;
  while (change < count && is_idle(change)) change++;
  if (function == NEXT_EVENT) {
    int at = next_ordered();
    if (at == count || calls[at].function != NEXT_EVENT) return NO_EVENT;
    next = at + 1;
    return answer(&calls[at], given);
  }
  if (is_ordered(function) && change < count && matches(&calls[change], function, given)) {
    next = change + 1;
    if (runs(function)) last_run = change;
    return answer(&calls[change], given);
  }
  for (int at = change - 1; !is_ordered(function) && at >= last_run; at--)
    if (matches(&calls[at], function, given)) return answer(&calls[at], given);
  FILE *notes = fopen(path_of("diverged", 0), "a");
  fprintf(notes, "after line %d: %d %lx %lx %lx %lx %lx\n", next, function, given[0], given[1], given[2], given[3], given[4]);
  fclose(notes);
  return 1;
}

static int replay(int function, uint64_t *given) {
  enum { FINALIZE = 1, ACKNOWLEDGE = 79, SET_LAUNCH_EVENTS = 89, CLEAN_UP = 105 };
  if (function == CLEAN_UP) touch("finished", getpid());
  if (function == SET_CALLBACK) callback = (void *)given[0];
  if (function == INITIALIZE && getenv("REPLAY_REFUSAL")) return atoi(getenv("REPLAY_REFUSAL"));
  if (function == SET_CALLBACK || function <= FINALIZE || function == ACKNOWLEDGE || function == SET_LAUNCH_EVENTS) return 0;
  pthread_mutex_lock(&lock);
  int status = look_up(function, given);
  pthread_mutex_unlock(&lock);
  return status;
}

static void *announce_events(void *unused) {
  for (;; usleep(1000)) {
    if (!callback || !exists("started", getpid())) continue;
    pthread_mutex_lock(&lock);
    int at = next_ordered(), is_running = calls[last_run].function == RESUME;
    pthread_mutex_unlock(&lock);
    if (at < count && calls[at].function == NEXT_EVENT) callback(unused);
    if (at == count && is_running) break;
  }
  touch("finished", getpid());
  return unused;
}

#define TEN(DO, tens) DO(tens##0) DO(tens##1) DO(tens##2) DO(tens##3) DO(tens##4) DO(tens##5) DO(tens##6) DO(tens##7) DO(tens##8) DO(tens##9)
#define ALL(DO) TEN(DO, ) TEN(DO, 1) TEN(DO, 2) TEN(DO, 3) TEN(DO, 4) TEN(DO, 5) TEN(DO, 6) TEN(DO, 7) TEN(DO, 8) TEN(DO, 9) TEN(DO, 10) TEN(DO, 11) TEN(DO, 12) TEN(DO, 13)
#define DEFINE(n) static int function##n(uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f, uint64_t g, uint64_t h) { return replay(n, (uint64_t[]){a, b, c, d, e, f, g, h}); }
#define LIST(n) function##n,
ALL(DEFINE)
static void *table[] = {ALL(LIST)};

int cudbgGetAPIVersion(uint32_t *major, uint32_t *minor, uint32_t *revision) {
  sscanf(getenv("REPLAY_VERSION") ?: "13.0.163", "%u.%u.%u", major, minor, revision);
  return 0;
}

int cudbgGetAPI(uint32_t major, uint32_t minor, uint32_t revision, void ***api) {
  enum { INCOMPATIBLE = 0x13 };
  uint32_t own;
  cudbgGetAPIVersion(&own, &minor, &revision);
  if (major != own) return INCOMPATIBLE;
  FILE *file = fopen(getenv("REPLAY"), "r");
  char *line = 0;
  for (size_t size = 0; getline(&line, &size, file) > 0; line = 0, size = 0) {
    calls = realloc(calls, ++count * sizeof *calls);
    struct Call *call = &calls[count - 1];
    call->function = atoi(strtok(line, " \n"));
    call->status = atoi(strtok(0, " \n"));
    for (call->count = 0; (line = strtok(0, " \n"));) call->arguments[call->count++] = line;
  }
  pthread_t thread;
  pthread_create(&thread, 0, announce_events, 0);
  *api = table;
  return 0;
}
