"""What Mesa's compilers make of the kernels for phones: `python -m benchmarks.mobile`."""
