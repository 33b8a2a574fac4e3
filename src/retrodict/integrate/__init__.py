"""Initial value problems and their sensitivities."""
