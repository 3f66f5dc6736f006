"""Read and write cells as people write them, for frames and files alike."""
