"""The HTTP server, its ledger and the chat proxy."""
