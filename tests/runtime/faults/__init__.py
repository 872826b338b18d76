"""Real actors and nodes that are killed, stopped and cut off."""
