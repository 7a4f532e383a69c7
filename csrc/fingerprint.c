// Part of every library, so that Python can refuse one that was built from other sources.
#include "interface/program.h"

uint32_t ferrule_fingerprint(void) { return FINGERPRINT; }
