// The core that the calling thread is on. The system may move a thread at any time, so only speed may depend on this.
#pragma once

#include <stdbool.h>

// Its number, or -1 where the system does not say.
int core_number(void);

#if defined(__aarch64__) && defined(__linux__)
bool core_is_in_order(void);
#else
static inline bool core_is_in_order(void) { return false; }
#endif
