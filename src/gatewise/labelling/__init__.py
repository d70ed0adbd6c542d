"""Labelling one file with few calls to the reference, under a promise about that very file."""
