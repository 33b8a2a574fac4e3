"""Retrodict's differentiable functions as custom operations of JAX and PyTorch.

Read `bridge.py` first: it is what `jax.py` and `torch.py` share.
"""
