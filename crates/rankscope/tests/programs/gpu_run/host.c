// The host's part of the programs whose dumps are recorded, on the driver's own functions. It finds
// them as a CUDA runtime does, or with -DLINKED by the linker. The argument chooses what it does.
#include <assert.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

typedef unsigned long word;
typedef int Function(word, word, word, word, word, word, word, word, word, word, word);

#ifdef LINKED
#define FIND(name, suffix) ({ extern Function name##suffix; name##suffix; })
#else
#define FIND(name, suffix) find(#name)
static Function *find(const char *name) {
  int (*look_up)(const char *, Function **, int, word, void *) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
  Function *function;
  look_up(name, &function, 12000, getenv("PER_THREAD") ? 2 : 0, 0);
  return function;
}
#endif
#define WORDS(a, b, c, d, e, f, g, h, i, j, k, ...) (word)(a), (word)(b), (word)(c), (word)(d), e, f, g, h, (word)(i), (word)(j), k
#define CU(name, suffix, ...) FIND(name, suffix)(WORDS(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0))
#define LAUNCH(kernel, blocks, threads, stream, ...) \
  CU(cuLaunchKernel, , kernel, blocks, 1, 1, threads, 1, 1, 0, stream, ((void *[]){__VA_ARGS__}))

static const char *mode;
static int is(const char *name) { return strstr(mode, name) != 0; }

static void *kernel_named(const char *symbol) {
  void *kernel;
  CU(cuModuleGetFunction, , &kernel, 0, symbol);
  return kernel;
}

static void load(const char *path) {
  static char image[1 << 20];
  assert(fread(image, 1, sizeof image, fopen(path, "r")));
  CU(cuModuleLoadData, , &(void *){0}, image);
}

static int scatter(void) {
  int cells = 256, fewer = 100, table[256] = {0};
  word flux, neighbour, more, stream = 0x5000;
  CU(cuMemAlloc, _v2, &flux, 2048); // @flux
  if (is("second")) CU(cuCtxCreate, _v2, &(void *){0}, 0, 1);
  CU(cuMemAlloc, _v2, &neighbour, sizeof table);
  if (is("odd")) CU(cuMemAlloc, _v2, &more, 8000000);
  if (is("large")) CU(cuMemAlloc, _v2, &more, 8L << 30);
  if (is("pool")) CU(cuMemAllocAsync, , &more, 1024, 0);
  if (is("greedy")) CU(cuMemAlloc, _v2, &more, 1L << 42); // @greedy
  if (is("overlong")) {
    word size;
    CU(cuMemGetAddressRange, _v2, &(word){0}, &size, more + 5);
    printf("size %lu, copy %d\n", size, CU(cuMemcpyHtoD, _v2, more, malloc(size + 1), size + 1));
  }
  CU(cuMemcpyHtoD, _v2, neighbour, table, sizeof table); // @copy
  void *kernel = kernel_named("_Z7scatterPdPKii");
  if (is("freed")) CU(cuMemFree, _v2, flux); // @freed
  if (is("touch")) *(double *)flux = 1; // @touch
#ifdef WITH_MPI
  double sum;
  if (is("send")) MPI_Allreduce((void *)flux, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); // @send
  if (is("message")) {
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    CU(cuMemAlloc, _v2, &more, 1 << 22); // @message
    void *buffer = rank == is("into") ? (void *)more : calloc(1, 1 << 22);
    if (rank == 0) MPI_Send(buffer, 1 << 22, MPI_CHAR, 1, 0, MPI_COMM_WORLD);
    else MPI_Recv(buffer, 1 << 22, MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
#endif
  for (int i = 0; i < (is("many") ? 5000 : 2); i++) LAUNCH(kernel, 4, 64, 0, &flux, &neighbour, &fewer); // @fewer
  if (is("graph")) {
    CU(cuStreamBeginCapture, _v2, stream);
    LAUNCH(kernel, 4, 64, stream, &flux, &neighbour, &cells); // @captured
    CU(cuStreamEndCapture, , stream);
    CU(cuGraphLaunch, , 0, stream); // @graph
  } else if (is("configured")) {
    struct { unsigned sizes[7]; word stream, more[2]; } configuration = {{4, 1, 1, 64, 1, 1}};
    CU(cuLaunchKernelEx, , &configuration, kernel, ((void *[]){&flux, &neighbour, &cells})); // @configured
  } else {
    LAUNCH(kernel, 4, 64, 0, &flux, &neighbour, &cells); // @scatter
  }
  if (is("leave")) exit(0);
  return CU(cuCtxSynchronize, , 0); // @wait
}

static int consume(void) {
  word ready, seen;
  CU(cuMemAlloc, _v2, &ready, 8);
  CU(cuMemAlloc, _v2, &seen, 8);
  for (int i = 0; i < 12; i++) LAUNCH(kernel_named("_Z7consumePViPi"), 2, 64, 0, &ready, &seen); // @consume
  return CU(cuCtxSynchronize, , 0);
}

static int scale(void) {
  word field, factor, at = 1L << 36;
  CU(cuMemAlloc, _v2, &field, 8L << 30);
  CU(cuModuleGetGlobal, _v2, &factor, &(word){0}, 0, "factor");
  CU(cuMemcpyHtoD, _v2, factor, &(double){1}, sizeof(double));
  CU(cuMemcpyHtoD, _v2, factor, &(double){2.5}, sizeof(double));
  LAUNCH(kernel_named("_Z5scalePdl"), 1, 1, 0, &field, &at);
  return CU(cuCtxSynchronize, , 0);
}

int work(const char *wanted) {
  mode = wanted;
  CU(cuInit, , 0);
  CU(cuCtxCreate, _v2, &(void *){0}, 0, 0);
  if (getenv("IMAGE")) load(getenv("IMAGE"));
  if (getenv("OTHER_IMAGE")) load(getenv("OTHER_IMAGE"));
  printf("started\n");
  return is("consume") ? consume() : is("scale") ? scale() : scatter();
}

int main(int count, char **words) {
#ifdef WITH_MPI
  MPI_Init(&count, &words);
#endif
  int status = work(count > 1 ? words[1] : "");
  if (is("quick")) _exit(0);
  assert(!is("checked"));
#ifdef WITH_MPI
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
#endif
  printf("status %d\n", status);
  return status && !is("ignored");
}
