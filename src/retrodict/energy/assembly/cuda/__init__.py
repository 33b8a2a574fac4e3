"""The loop over elements on a GPU."""
