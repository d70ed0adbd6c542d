"""The trust-gated state-space model."""
