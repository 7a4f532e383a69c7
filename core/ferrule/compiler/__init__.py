"""From a model to parts for devices: the tracer, the passes and the partitioner."""
