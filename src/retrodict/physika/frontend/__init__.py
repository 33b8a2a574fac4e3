"""The front end: from a file's text to a checked syntax tree.

Read `parser.py` first. Then `imports.py` splices in other files, `lowering.py` resolves names and
expands shorthands, and `type_checker.py` checks shapes.
"""
