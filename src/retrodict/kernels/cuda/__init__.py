"""The CUDA back end. Read `runtime.py` first, which compiles and launches kernels through CuPy.

`source` and `entrywise` write graphs as CUDA C++, and `translate` does that for native loops.
"""
