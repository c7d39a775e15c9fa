"""What each op means: one family a file, with an op's value and derivative side by side."""
