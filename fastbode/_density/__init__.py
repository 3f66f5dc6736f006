"""What both models share: their common verbs, and the settings and checks of their chains."""
