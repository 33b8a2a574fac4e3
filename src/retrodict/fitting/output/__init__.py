"""A fit for people and for files: `summary`, `plot`, `report` (HTML) and `storage` (JSON)."""
