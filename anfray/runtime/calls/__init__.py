"""How a call is served, whichever transport carries it.

transport      What the engine asks of a transport, and of its line for one attempt.
messages       What the driver, the VM and the devices say to each other.
attempt        The driver's side of one attempt: start it, save it, end it, and gather the results.
loan           What a call has borrowed from the caller, as it found it.
call_inputs    Getting the inputs to the devices, and taking back what was written.
device_values  A device's side: the values that it has, and how they enter and leave its memory.
transit        Keeping views and overlaps through such a trip.
objects        Keeping the identity of containers, generators and what they hold.
stand_ins      Knowing the user's classes in a process that cannot import them.
changes        Writing back only the elements that changed.
object_changes The same for containers and generators.
host_actions   Prints and the like, which happen once however many attempts there are.
remarks        The same for what libraries warn and print in another process.
"""
