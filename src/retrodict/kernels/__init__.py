"""From graphs to native code. Read `kernel.py` first: all native code has its calling convention.

`compiler` chooses how a function becomes a kernel: `unrolled` if it is small, `fusion/` if it is
large, or else the `interpreter`. `lanes` gives each SIMD lane inputs of its own, and `entrywise`
maps a formula over vectors. They write LLVM through `emit`, which `machine` compiles and `cache`
keeps. `loops` compiles loops that are written in Python, with the tools in `native/`. `cuda/`
writes both graphs and such loops as CUDA C++.
"""
