"""The transport inside this process: the VM and every device on the calling thread, one segment after another.

transport  Devices, programs and the reports of their work.
memories   Where arrays lie, and resident arrays.
line       One call. A message is delivered by calling its receiver.
"""
