"""Users' Python, instrumented so that tracing sees what operator overloading cannot.

Read `adapt.py` first, which says what to call in the place of any callable. A user's function is
recompiled by `rewrite`, or by `bytecode` if it has no source, so that it goes through `hooks`.
`library_calls` serves everyone else's functions, and `handlers` guards `try` statements.
"""
