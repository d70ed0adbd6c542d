"""The experiments of the trust-gated state-space paper; see docs/trust-paper.md."""
