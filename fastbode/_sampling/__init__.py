"""Metropolis chains on a log-density that the user compiles, and the diagnostics of any chains."""
