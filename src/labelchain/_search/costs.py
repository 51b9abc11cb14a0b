"""What a kind of links can afford."""

from typing import NamedTuple


class SearchCosts(NamedTuple):
    """The limits that follow from the price of a node."""

    # A row's budget in exact search, unless the user sets one.
    default_nodes: int
    # The most labels that exhaustive search takes.
    exhaustive_labels: int
    # Up to this many labels, listing every set costs less than sampling.
    listed_labels: int
    # Whether a row holds its own copy of a listing, and not only a score for each set.
    copies_listing: bool
    # Whether blocks of rows run on our threads. Other learners bring their own.
    threaded: bool
    # A row's budget in the links' `write_modes`, or 0 if they have none.
    quick_nodes: int = 0
