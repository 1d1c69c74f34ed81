"""The audit of the draws. docs/reference/statistics.md has its equations.

If each action was drawn with its stated probability, independently, then a weight less 1 has a mean of at most 0 given
anything that was known before the draw, and is uncorrelated between rows. There is a test for each half of that:

- Bias. `splits` divides the rows into days, positions, segments and loggers, where errors that cancel over the window
  still show. In each, `excess` tests the means that cannot exceed 1, and `counts` tests how often each action was
  taken, if production's probabilities are known exactly.
- Dependence. `dependence` tests whether the rows of one stretch of time, or of one value of a column, shared a draw.

`meanings` names two mistakes in what the propensity means, which have remedies of their own.
"""
