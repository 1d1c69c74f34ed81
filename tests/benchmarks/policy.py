"""A function candidate."""

import numpy as np


def scores(batch):
    return batch.select("x0", "x1", "x2", "x3").to_numpy() @ np.linspace(-1, 1, 40).reshape(4, 10) ** 3
