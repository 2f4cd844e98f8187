"""Averaging the candidates: their weights, and the model that those make."""
