"""Users' tables in and out, and the .gw file."""
