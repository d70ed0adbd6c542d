"""Certified routing between a cheap surrogate and an expensive reference."""
