"""`Runtime.map`: many independent calls, each of which runs whole in one device's process.

mapping  The caller's side: it takes items, hands them to lanes in batches, and gives results in order.
shared   The arguments that all items have, and noticing that one was written.
station  A device's side: it runs batches.
lanes    The way from the one to the other. `cluster/map_lane.py` is that over Ray.
journal  The finished items of a map with checkpoints.
"""
