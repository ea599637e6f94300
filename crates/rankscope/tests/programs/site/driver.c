// Stands in for libcuda.so.1. INIT is what cuInit returns.
int cuInit(unsigned flags) { return INIT; }
int cuDriverGetVersion(int *version) { return *version = 12080, 0; }
int cuDeviceGetCount(int *count) { return *count = 2, 0; }
