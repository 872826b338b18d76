"""Sinking a loop that spans devices: each gets its own copy of the loop, and they pass values by exchanges.

forming     Finds such loops in the graphs, and puts one member for each device in their place.
shares      Which device runs each statement of the loop's sunk form, and what it needs from the others.
timeline    One order of all messages, in which no later failure can win.
straights   Where a message goes among statements that follow each other.
projection  One device's copy.
flows       Which values may be dead, or could be told from their copies.
statements  Questions about the sunk form.
messages    The steps that send and receive one value.
"""


class StaysWithVM(Exception):
    """The loop cannot sink, or is faster as it is. The text says why, for the plan."""
