"""The mathematics. Kernels take arrays and return arrays, and know nothing of stores, tasks or paths."""
