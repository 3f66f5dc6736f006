"""A fit's rows: checked, sampled, held out and streamed."""
