"""The experiments in Table 14 of Cranko and Nock's supplement. See docs/paper.md."""
