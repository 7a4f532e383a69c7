// The calls that only newer runtimes have. This file is built once for each LEVEL.
#include "standin.h"

const long RUNTIME_LEVEL = LEVEL;

extern "C" {
#if LEVEL >= 30
int ANeuralNetworksDevice_wait(void *) { return NO_ERROR; }
#endif
#if LEVEL >= 31
int64_t ANeuralNetworks_getRuntimeFeatureLevel() { return LEVEL; }
int ANeuralNetworksExecution_setReusable(void *execution, bool reusable) { return set_reusable(execution, reusable); }
#endif
}
