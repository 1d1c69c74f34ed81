"""Colours that people with the common kinds of colour blindness can tell apart."""

INK, GREY = "#1f2933", "#7b8794"
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#6a51a3", "#8c6d31")
NEUTRAL = ("#0072b2", "#1f2933", "#56b4e9")  # for lines that are not candidates, and so have no verdict
VERDICT_SHADES = {
    "launch": ("#1a7f37", "#63c174", "#0b3d1a"),
    "hold": ("#b26a00", "#f0b429", "#5f3a00"),
    "reject": ("#c62828", "#f28b82", "#6e1010"),
    "incumbent": ("#3e4c59",),
    "invalid": ("#7b1fa2", "#c792ea", "#3c0d52"),
}
