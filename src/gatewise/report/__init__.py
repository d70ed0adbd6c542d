"""Plots, and the offline HTML report on a router or a set predictor."""
