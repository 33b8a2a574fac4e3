"""Linear algebra on a GPU. `blocks.py` launches the kernels of `blocks.cu`."""
