"""OpenCL itself: finding a library, calling it, and the objects that it makes. It knows no graph."""
