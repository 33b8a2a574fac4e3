"""One benchmark a file. Each has a one-line summary and a `run()` that yields `report`'s tables.

Peers are imported inside the functions that set them up, so that each process loads only its own.
"""
