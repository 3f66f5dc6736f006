"""Both models on Dask: the fit's tasks, and lazy answers."""
