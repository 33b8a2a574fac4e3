"""Results: `State` from statics and `Run` from dynamics, with their pictures and files.

Read `state.py` first. Matplotlib and meshio are imported only when something is drawn or written.
"""
