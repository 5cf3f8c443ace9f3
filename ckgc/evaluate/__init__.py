"""Filtered ranking in both protocols, and the metrics made of it."""
