"""Native loops of the factorisation, and the structure that they share with Python."""
