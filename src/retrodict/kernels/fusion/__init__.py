"""FusedLoop fusion."""
