"""Prediction intervals for regression, on the calibration and the engine of the sets."""
