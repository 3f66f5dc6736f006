"""Write a density as source code."""
