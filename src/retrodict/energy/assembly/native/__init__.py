"""The native loop over elements. `state.py` has the structures that it shares with Python."""
