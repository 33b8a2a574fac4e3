"""The compiler: from a checked syntax tree to Python code, which runs on plain and traced values.

Read `codegen.py` first. It draws on `analysis.py`, and on the loop transformations of
`outlining.py`, `loop_fission.py` and `vectorizer.py`, which let each operation be traced once.
"""
