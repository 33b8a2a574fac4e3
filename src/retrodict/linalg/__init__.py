"""Sparse linear algebra: direct factorisations, Krylov methods and their preconditioners.

Read `solve.py` (`rd.linear_solve`) first, then `factoriser.py`, which chooses the method for a
symmetric positive definite matrix, and `system.py`, which falls back on LU.

    Analysis     ordering.py and symbolic.py: the order and tree of both multifrontal methods
    Cholesky     cholesky.py, which schedule.py shares among threads
    LU           lu.py (multifrontal, for native loops); superlu.py (with pivoting)
    Iterative    krylov.py, preconditioned by multigrid.py or gauss_seidel.py; cuda/ on a GPU
"""
