"""Slates as feeds log them, and the policies that rank them.

`rankers` scores a batch. First `lists` unfolds logs with a row for each slate, so that both layouts become `Slots`, and
`faults` sets aside the slates that cannot be right. `slots` then turns a policy's scores into conditional
probabilities, marginals or exposures, with the arithmetic of `draws` and `race`. `policies` says what goes with which
weighting, and `examination` estimates how often each position is looked at.
"""
