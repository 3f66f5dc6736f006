"""A fitted table model: its marginals and conditionals, and their flat and saved forms."""
