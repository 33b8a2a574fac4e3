"""Native loops, and the structures that they share with Python."""
