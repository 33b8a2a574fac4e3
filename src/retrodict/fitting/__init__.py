"""From a model and measurements to parameters."""
