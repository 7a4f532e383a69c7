"""The tools that every kernel generator uses to write OpenCL C."""
