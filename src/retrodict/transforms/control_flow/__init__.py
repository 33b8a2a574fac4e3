"""Calls and loops as single nodes of a graph, so that their bodies are traced only once.

Read `call.py` first, then `loop.py`. `scan.py` is `rd.scan`, which builds a loop from Python code.
"""
