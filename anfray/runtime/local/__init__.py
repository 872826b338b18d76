"""The transport inside this process: the VM on the calling thread, and devices on threads where that pays.

transport    Devices, programs and the reports of their work.
memories     Where arrays lie, and resident arrays.
line         One call. A message is delivered by calling its receiver.
batch        The Externals that a call runs at once.
lent_meshes  The channels that calls borrow for their teams.
"""
