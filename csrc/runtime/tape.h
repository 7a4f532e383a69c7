// Computes the words of a program that depend on its free sizes.
#pragma once

#include "../interface/program.h"

// `words` is a copy of the program's.
enum bind_status run_tape(const struct program *program, const int64_t *sizes, word *words);
