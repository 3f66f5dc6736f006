"""What a model withholds: identifiers, rare levels and lone values."""
