"""Working out a SQL expression on a batch of rows.

`values` holds what a term gives, and reads it as the numbers, flags, text or times that an operator needs. `operators`
works out each term from its operands. Every cell is read by its use alone, so no format, batch or other row changes
what an expression gives.
"""
