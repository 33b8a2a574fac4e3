"""Tables of measurements, from files, DataFrames and dicts."""
