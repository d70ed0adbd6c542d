"""Prediction sets and the review budget."""
