"""Colours that people with the common kinds of colour blindness can tell apart."""

INK, GREY = "#1f2933", "#7b8794"
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#6a51a3", "#8c6d31")
ESTIMATOR_COLOURS = ("#b08968", "#264653", "#9d4edd")
VERDICT_COLOURS = {"launch": "#1a7f37", "hold": "#b26a00", "reject": "#c62828", "invalid": "#7b1fa2"}
