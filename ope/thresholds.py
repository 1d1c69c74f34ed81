"""The thresholds that several checks share. A new check should take its own from here, wherever one fits.

docs/reference/thresholds.md lists these, and those that one check alone needs.
"""

SURELY_SOME = 10  # Where so many rows or events are due, chance does not explain finding none.
ENOUGH_EVENTS = 20  # The fewest rewards, events or repeated rows from which a check tells a pattern.
ENOUGH_ROWS = 100  # The fewest rows from which a check tells what is usual for a day, a column or a cap.
FEW_VALUES = 10  # Up to so many values are a test's arms or an episode's players, and no population.
NEARLY_ALL = 0.9  # The share of rows that must show a pattern, such as copies or numbered positions.
NEGLIGIBLE = 0.01  # The share of probability, episodes or positions that may go unlogged, unfinished or unmeasured.
