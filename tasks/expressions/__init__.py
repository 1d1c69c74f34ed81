"""Working out a SQL expression on a batch of rows.

`values` holds what a term gives, and reads it as the numbers, flags, text, times or lists that an operator needs.
`common_types` chooses among those where two values meet. `operators` works out each term from its operands.
A cell is read by its use, so the type that a format gave its column does not change the result.
"""
