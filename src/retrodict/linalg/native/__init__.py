"""Native loops of the LU factorisation and of Gauss-Seidel. `state.py` has their structures."""
