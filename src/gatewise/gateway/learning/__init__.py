"""How a route earns a certificate from its own traffic, and keeps watch on it."""
