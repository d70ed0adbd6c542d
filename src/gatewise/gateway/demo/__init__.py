"""The whole cycle on stand-in models, which tests and benchmarks use too."""
