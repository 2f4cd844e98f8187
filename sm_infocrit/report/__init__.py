"""Summaries and plots, from frames and arrays. matplotlib is imported on use."""
