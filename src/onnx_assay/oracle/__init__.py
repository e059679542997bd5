"""The right answer, how far a correct implementation may stray from it, and judging a value."""
