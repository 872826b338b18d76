"""What runs in the actors. None of it imports Ray.

peer                 What they all have.
coordinator          The VM. `schedule` decides what each device is told.
worker, device_call  A device runs segments in the order given, and sends values straight to its peers.
library_output       Catching what libraries warn and print there, for the caller.
"""
