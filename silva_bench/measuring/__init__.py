"""Time, memory and counts: the workloads, the meters, and what is concluded from them."""
