import numpy as np

from ope.data.exponential import exp_in_place


@np.errstate(over="ignore")
def test_it_agrees_with_numpy_over_all_floats():
    rng = np.random.default_rng(0)
    edges = [0, np.nan, -np.inf, np.inf, -1e300, 1e300, -745, 709.7, 709.8]
    numbers = np.r_[edges, rng.uniform(-760, 760, 100_000), rng.normal(size=100_000)]
    np.testing.assert_allclose(exp_in_place(numbers.copy()), np.exp(numbers), rtol=1e-15, atol=1e-323)
    assert exp_in_place(np.zeros(1))[0] == 1
