"""Native loops of sparse factorisations and of Gauss-Seidel. `state.py` has their structures."""
