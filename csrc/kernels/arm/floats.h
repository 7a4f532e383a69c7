#pragma once

#include "../float32/tile.h"
#include "jobs.h"

// Runs a job whose results are a strip's, and fills in all that the strip says about those.
void run_float_tiles(tile_table *table, struct tile_job *job, const struct strip *strip, word rows);
