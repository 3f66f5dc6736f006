"""Bundled data.

`quakes.csv` holds 1,000 earthquakes near Fiji since 1964. They come from the Harvard PRIM-H project, which had
them from Dr. John Woodhouse, by way of R's `datasets` package.
"""
