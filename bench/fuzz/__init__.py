"""Coverage-guided fuzzing of the parsers. A target has `seeds()`, and `check(case)` asserts."""
