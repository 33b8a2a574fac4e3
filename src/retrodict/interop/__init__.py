"""Other libraries: our functions as custom operations of JAX and PyTorch, and SciPy's as ours.

Read `bridge.py` first: it is what `jax.py` and `torch.py` share.
`scipy/` has the root finders and `quad`.
"""
