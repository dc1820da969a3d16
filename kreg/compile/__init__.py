"""From a graph to schedules on a device: kernels, memory, batches and the cache of built calls."""
