"""A workload is a problem at a size, under a scalar loss. There is one class for each construction."""
