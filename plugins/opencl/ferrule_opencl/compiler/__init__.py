"""From a graph to the source of its kernels. Nothing here imports the driver."""
