"""How values were recorded: their steps, ties and point masses."""
