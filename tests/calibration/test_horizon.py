"""A short seeded slice of `tests.calibration.horizon`."""

from tests.calibration.horizon import rmse


def test_state_weights_have_a_tenth_of_the_error_of_pdis_at_fifty_steps():
    errors = rmse(50, trials=8, fitted=False)["far"]
    assert errors["state_ips"] < errors["pdis"] / 10
