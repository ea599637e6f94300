// Has the symbols of a free-threaded CPython of the given VERSION, and nothing behind them.
const unsigned long Py_Version = VERSION;
struct {
  char cookie[8];
  unsigned long version, is_free_threaded, rest[128];
} _PyRuntime = {"xdebugpy", VERSION, 1};

int Py_IsInitialized(void) { return 1; }

int main(void) { return *(volatile int *)16; }
