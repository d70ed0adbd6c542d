"""Calling a model at its endpoint, and reading its reply."""
