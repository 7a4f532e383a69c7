"""Each operator alone, at a size that real models have, beside the runtime that its format comes from."""
