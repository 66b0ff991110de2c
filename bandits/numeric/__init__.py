"""What compiled code is built from: array layouts, stored arrays, random draws and numba."""
