"""Labelling a file through OpenAI-compatible endpoints."""
