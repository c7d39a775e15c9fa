"""What each op means: one family a file, with an op's value and derivative side by side.

In the formulas, x is the argument `input`.
"""
