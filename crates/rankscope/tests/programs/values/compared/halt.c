// Linked into every compared program, without debug info.
#include <sys/prctl.h>

#include "halt.h"

// Yama would keep GDB out, since it is not our parent.
__attribute__((constructor)) static void allow_tracing(void) { prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); }

void halt(void) { HALT(); }
