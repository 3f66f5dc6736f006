"""The table model beside LightGBM on tables of categories, counts, rounded numbers and gaps."""
