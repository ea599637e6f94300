// A stand-in for NVIDIA's driver, which behaves as one was seen to on an H100, and replays a dump.
//   STAND_IN_VERSION    as cuDriverGetVersion gives it
//   STAND_IN_ADDRESSES  those of the first allocations, in hex with commas
//   STAND_IN_DUMP       the file to replay
//   STAND_IN_FAULT      the number of the launch that fails
//   STAND_IN_MANNER     how: `late` (noticed at the next launch), `stuck`, `cut` (short), `lost`,
//                       `silent` (nothing runs after it, and nobody is told), or `refusing` the flags of a dump
//   STAND_IN_KERNEL_MS  how long each kernel takes
// It appends the kind of each dump that it writes to driver.log.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef unsigned long word;
enum { INVALID_VALUE = 1, OUT_OF_MEMORY, NOT_INITIALIZED, NOT_FOUND = 500, NOT_READY = 600, ILLEGAL_ADDRESS = 700 };
enum { NOT_PERMITTED = 800, SKIP_GLOBAL = 2, QUEUE = 1024 };

static struct { unsigned *mark; word value; void (*function)(word); } queue[QUEUE];
static atomic_uint queued, done, error, flags;
static struct { word start, size; } blocks[4096];
static int is_started, has_dumps, is_capturing, block_count, pipe_end = -1;
static char dump_path[4096], pipe_path[4096];
static char contexts[2];
static __thread void *current;

static const char *setting(const char *name) { return getenv(name) ? getenv(name) : ""; }
static int in_manner(const char *manner) { return !strcmp(setting("STAND_IN_MANNER"), manner); }
static int version(void) { return getenv("STAND_IN_VERSION") ? atoi(getenv("STAND_IN_VERSION")) : 13000; }

static void expand(char *path, const char *pattern) {
  for (; *pattern; pattern++)
    if (!strncmp(pattern, "%p", 2) && pattern++) path += sprintf(path, "%d", getpid());
    else if (!strncmp(pattern, "%t", 2) && pattern++) path += sprintf(path, "%ld", time(0));
    else if (!strncmp(pattern, "%h", 2) && pattern++) gethostname(path, 100), path += strlen(path);
    else *path++ = *pattern;
  *path = 0;
}

static void fail(void) {
  if (has_dumps && in_manner("crashing"))
    ((void (*)(int *))dlsym(dlopen("libcudadebugger.so.1", RTLD_NOW), "write_dump"))(0);
  FILE *to = has_dumps && !in_manner("lost") ? fopen(dump_path, "w") : 0;
  if (to) {
    int is_cut = in_manner("cut");
    for (int i = 0; i < block_count; i++)
      is_cut |= !(flags & SKIP_GLOBAL) && blocks[i].size > 2 << 20 && blocks[i].size % 4096;
    FILE *from = fopen(setting("STAND_IN_DUMP"), "r"), *log = fopen("driver.log", "a");
    for (int byte, count = 0; (byte = getc(from)) != EOF && !(is_cut && count++ == 64);) putc(byte, to);
    fprintf(log, "%s\n", flags & SKIP_GLOBAL ? "small" : "full");
    fclose(to), fclose(from), fclose(log);
    if (!is_cut) abort();
  }
  error = ILLEGAL_ADDRESS;
}

static void *gpu(void *unused) {
  pthread_setname_np(pthread_self(), "cuda-EvtHandlr");
  for (int launches = 0, naps_left = -1;; ) {
    char byte;
    if (naps_left > 0 && !--naps_left) fail();
    if (done == queued) {
      usleep(1000);
      continue;
    }
    if (queue[done % QUEUE].mark) *queue[done % QUEUE].mark = queue[done % QUEUE].value;
    else if (queue[done % QUEUE].function) queue[done % QUEUE].function(queue[done % QUEUE].value);
    else if (!error) {
      if (++launches == atoi(setting("STAND_IN_FAULT"))) {
        while (in_manner("stuck") && read(pipe_end, &byte, 1) != 1) usleep(1000);
        while (in_manner("silent")) pause();
        if (in_manner("late") && has_dumps) naps_left = 50;
        else fail();
      } else if (naps_left > 0) naps_left = 0, fail();
      if (getenv("STAND_IN_KERNEL_MS")) usleep(1000 * atoi(getenv("STAND_IN_KERNEL_MS")));
    }
    done++;
  }
  return unused;
}

static int enqueue(unsigned *mark, word value, void (*function)(word)) {
  while (queued - done == QUEUE) usleep(100);
  queue[queued % QUEUE].mark = mark, queue[queued % QUEUE].value = value, queue[queued % QUEUE].function = function;
  return error ? error : (queued++, 0);
}

static void open_pipe(void) {
  mkfifo(pipe_path, 0600);
  pipe_end = open(pipe_path, O_RDWR | O_NONBLOCK);
}

int cuInit(unsigned unused) {
  if (is_started++) return 0;
  has_dumps = atoi(setting("CUDA_ENABLE_COREDUMP_ON_EXCEPTION"));
  expand(dump_path, getenv("CUDA_COREDUMP_FILE") ?: "core_%t_%h_%p.nvcudmp");
  expand(pipe_path, setting("CUDA_COREDUMP_PIPE"));
  int knows_flags = version() >= 12060 && strstr(setting("CUDA_COREDUMP_GENERATION_FLAGS"), "skip_global_memory");
  flags = knows_flags || getenv("CUDA_ENABLE_LIGHTWEIGHT_COREDUMP") ? SKIP_GLOBAL : 0;
  if (getenv("CUDA_ENABLE_USER_TRIGGERED_COREDUMP")) open_pipe();
  pthread_t thread;
  return pthread_create(&thread, 0, gpu, 0);
}

int cuCoredumpSetAttributeGlobal(int which, char *value, word *size) {
  if (!is_started) return NOT_INITIALIZED;
  if (which == 1) has_dumps = *value;
  if (which == 4) open_pipe();
  if (which == 5) expand(dump_path, value);
  if (which == 6) expand(pipe_path, value);
  if (which == 7 && (in_manner("refusing") || getenv("CUDA_COREDUMP_GENERATION_FLAGS"))) return NOT_PERMITTED;
  if (which == 7) flags = *(unsigned *)value;
  return 0;
}

int cuGetProcAddress_v2(const char *name, void **function, int wanted, word mode, void *status) {
  void *self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  void *(*look_up)(void *, const char *) = dlvsym(RTLD_DEFAULT, "dlsym", "GLIBC_2.2.5");
  const char *suffixes[] = {mode & 2 ? "_ptsz" : "_v2", "_v2", ""};
  char symbol[100];
  *function = 0;
  for (int i = 0; i < 3 && !*function; i++) sprintf(symbol, "%s%s", name, suffixes[i]), *function = look_up(self, symbol);
  return *function ? 0 : NOT_FOUND;
}

int cuDriverGetVersion(int *out) { return *out = version(), 0; }
int cuCtxCreate_v2(void **out, unsigned mode, int device) { return *out = current = &contexts[device], 0; }
int cuCtxGetCurrent(void **out) { return *out = current, is_started ? 0 : NOT_INITIALIZED; }
int cuCtxPushCurrent_v2(void *context) { return current = context, 0; }
int cuCtxGetDevice(int *out) { return *out = current == &contexts[1], current ? 0 : 201; }
// A stuck kernel does not hold up a stream that cuStreamCreate has made.
int cuStreamQuery(void *stream) {
  return error ? error : done == queued || (stream == &queued && in_manner("stuck")) ? 0 : NOT_READY;
}
int cuStreamCreate(void **out, unsigned mode) { return *out = &queued, 0; }
int cuStreamBeginCapture_v2(void *stream, int mode) { return is_capturing = 1, 0; }
int cuStreamEndCapture(void *stream, void **graph) { return is_capturing = 0; }
int cuStreamIsCapturing(void *stream, int *out) { return *out = is_capturing, 0; }
int cuStreamWriteValue32_v2(void *stream, unsigned *mark, unsigned value, unsigned mode) {
  return mode || version() < 12000 ? INVALID_VALUE : enqueue(mark, value, 0);
}
int cuLaunchHostFunc(void *stream, void (*function)(word), word argument) { return enqueue(0, argument, function); }
int cuMemHostGetDevicePointer_v2(void **out, void *page, unsigned mode) { return *out = page, 0; }

static int wait_for_gpu(void) {
  while (done != queued) usleep(200);
  return error;
}
int cuCtxSynchronize(void) { return wait_for_gpu(); }
int cuStreamSynchronize(void *stream) { return wait_for_gpu(); }

// A kernel's handle is its symbol, from which its parameters follow: pointers, long, int and float.
int cuModuleGetFunction(void **out, void *module, const char *name) { return *out = strdup(name), 0; }
int cuFuncGetName(const char **out, const char *kernel) { return *out = kernel, version() >= 12030 ? 0 : NOT_FOUND; }
int cuFuncGetParamInfo(const char *kernel, word index, word *offset, word *size) {
  char *type;
  if (version() < 12040 || strncmp(kernel, "_Z", 2)) return NOT_FOUND;
  word length = strtol(kernel + 2, &type, 10), end = 0;
  for (type += length; *type; type++) {
    *size = strchr("if", *type) ? 4 : 8, *offset = (end + *size - 1) / *size * *size, end = *offset + *size;
    type += strspn(type, "PKVS0");
    if (!index--) return 0;
  }
  return INVALID_VALUE;
}

static int launch(void) { return is_capturing ? 0 : enqueue(0, 0, 0); }
int cuLaunchKernel(void) { return launch(); }
int cuLaunchKernel_ptsz(void) { return launch(); }
int cuLaunchKernelEx(void) { return launch(); }
int cuGraphLaunch(void) { return launch(); }

static int allocate(word *out, word size) {
  const char *given = setting("STAND_IN_ADDRESSES");
  if (size > 1ul << 40) return OUT_OF_MEMORY;
  for (int i = 0; i < block_count && *given; i++) given += strcspn(given, ","), given += !!*given;
  *out = *given ? strtoul(given, 0, 16) : (word)mmap(0, size + 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  blocks[block_count].start = *out, blocks[block_count++].size = size;
  return error;
}
int cuMemAlloc_v2(word *out, word size) { return allocate(out, size); }
int cuMemAllocAsync(word *out, word size, void *stream) { return allocate(out, size); }
int cuMemGetAddressRange_v2(word *start, word *size, word address) {
  for (int i = 0; i < block_count; i++)
    if (address - blocks[i].start < blocks[i].size) return *start = blocks[i].start, *size = blocks[i].size, 0;
  return INVALID_VALUE;
}
int cuModuleGetGlobal_v2(word *out, word *size, void *module, const char *name) {
  if (size) *size = sizeof(int);
  return allocate(out, 8);
}
int cuMemcpyHtoD_v2(word to, void *from, word bytes) {
  for (int i = 0; i < block_count; i++)
    if (to == blocks[i].start && bytes > blocks[i].size) return INVALID_VALUE;
  return wait_for_gpu();
}
int cuMemcpyDtoH_v2(void *to, word from, word bytes) { return wait_for_gpu(); }

// libgomp asks for these besides.
int cuDeviceGetCount(int *out) { return *out = 1, 0; }
int cuDeviceGet(int *out, int index) { return *out = index, 0; }
int cuDeviceGetAttribute(int *out, int which, int device) { return *out = which == 10 ? 32 : which == 20 ? 0 : 1024, 0; }
int cuFuncGetAttribute(int *out, int which, void *kernel) { return *out = which ? 32 : 1024, 0; }
int cuLinkComplete(void *state, const char **out, word *size) { return *out = "", *size = 1, 0; }
int cuGetErrorString(int code, const char **out) { return *out = "the stand-in's error", 0; }
#define SUCCEEDS(name) int name(void) { return 0; }
SUCCEEDS(cuCtxDestroy_v2) SUCCEEDS(cuCtxPopCurrent_v2) SUCCEEDS(cuDeviceGetName) SUCCEEDS(cuDeviceTotalMem_v2)
SUCCEEDS(cuEventCreate) SUCCEEDS(cuEventDestroy_v2) SUCCEEDS(cuEventElapsedTime) SUCCEEDS(cuEventQuery)
SUCCEEDS(cuEventRecord) SUCCEEDS(cuEventSynchronize) SUCCEEDS(cuLinkAddData) SUCCEEDS(cuLinkCreate)
SUCCEEDS(cuLinkDestroy) SUCCEEDS(cuMemAllocHost_v2) SUCCEEDS(cuMemcpy) SUCCEEDS(cuMemcpyDtoDAsync_v2)
SUCCEEDS(cuMemcpyDtoHAsync_v2) SUCCEEDS(cuMemcpyHtoDAsync_v2) SUCCEEDS(cuMemFree_v2) SUCCEEDS(cuMemFreeHost)
SUCCEEDS(cuMemGetInfo_v2) SUCCEEDS(cuMemHostRegister_v2) SUCCEEDS(cuModuleLoad) SUCCEEDS(cuModuleLoadData)
SUCCEEDS(cuModuleUnload) SUCCEEDS(cuStreamAddCallback) SUCCEEDS(cuStreamDestroy_v2) SUCCEEDS(cuStreamWaitEvent)
SUCCEEDS(cuMemcpy2D_v2) SUCCEEDS(cuMemcpy2DUnaligned_v2) SUCCEEDS(cuMemcpy3D_v2) SUCCEEDS(cuMemHostAlloc)
