"""From the sunk form to machine form with open nests, one statement at a time."""
