"""A network that tells two samples apart, and so estimates the ratio of their densities."""
