"""What a gateway has spent and saved, and where its routes stand."""
