"""Where the compiler meets the driver: building kernels, giving them memory, and launching them."""
