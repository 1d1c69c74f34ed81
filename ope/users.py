"""How many users stand behind sums that are kept by hash group."""

import numpy as np

from ope.mean import Floats
from ope.terms import Terms


def effective_users(sizes: Floats) -> Floats:
    """(sum n)^2 / sum n^2 over users of n units each, estimated from `sizes[..., group]`: heavy users count as few.

    Users who share a group hide each other, but the groups are the more even, and the fewer of them empty, the more
    users there are.
    """
    groups, units = sizes.shape[-1], sizes.sum(axis=-1)
    with np.errstate(divide="ignore", invalid="ignore"):
        by_evenness = 1 / np.maximum((sizes**2).sum(axis=-1) / units**2 - 1 / groups, 0)
        by_emptiness = groups * np.log(groups / np.count_nonzero(sizes == 0, axis=-1))
    return np.asarray(np.minimum(units, np.minimum(by_evenness, by_emptiness)))


def users_of(terms: Terms) -> Floats:
    """The effective number of users in each cell. With none declared, each unit is its own."""
    if not terms.tally.grouped:
        return terms.independent
    return np.minimum(*(effective_users(terms.tally.term(name)[:, 1:]) for name in ("count", "mass")))
