"""The in-process engine: the VM and every device on the calling thread, one External after another.

engine    Devices, programs and the reports of their work.
memories  Where arrays lie, moving them, and resident arrays.
call      One call.
saving    One call with checkpoints.
"""
