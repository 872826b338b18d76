"""From the sunk form to loop IR with open nests, one statement at a time."""
