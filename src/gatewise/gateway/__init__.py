"""LLM traffic: protocols, upstreams, routes that certify themselves, and what they save."""
