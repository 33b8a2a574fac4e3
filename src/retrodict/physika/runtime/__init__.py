"""The runtime: what compiled programs call.

Read `values.py` first. `library.py` has the built-in functions, `derivatives.py` and `watching.py`
have `grad`, and `replay` runs code from its traces.
"""
