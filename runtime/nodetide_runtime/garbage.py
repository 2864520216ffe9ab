"""How often Python looks for garbage in a role that holds a whole cluster."""

import gc


def collect_seldom() -> None:
    """A cluster is millions of lists with no cycles, and by default making them sets off hundreds of collections."""
    gc.set_threshold(200_000)
