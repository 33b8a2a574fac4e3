"""SciPy's root finders and `quad`, made differentiable where users call them.

SciPy still does the work, on the graph of the user's function (`callables.py`). Its iterations are
never traced. The tracer imports `optimize.py` or `integrate.py` when it first meets such a call.
"""
