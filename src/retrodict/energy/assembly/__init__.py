"""Finite element assembly: from the function of one element to vectors and sparse matrices.

Everything here works on flat arrays, and knows nothing of fields. Read `vectors.py` first, then
`matrices.py`. `element_functions.py` differentiates and compiles an element's function, and
`element_loop.py` runs it over the mesh. `quadrature.py` runs it at the points of larger elements.
"""
