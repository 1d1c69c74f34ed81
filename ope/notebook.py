"""How a result shows itself in a notebook."""


class Displayable:
    pass
