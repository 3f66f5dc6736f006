"""A density and everything that can be asked of it. Nothing here knows how it was fitted."""
