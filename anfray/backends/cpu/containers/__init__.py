"""Native code for run-time lists, deques, dicts and sets.

One that a unit makes, and that Python cannot see before the unit has ended, lies in memory of its own and needs no
GIL. Any other is a real object, which `interop` works on in place: so it keeps its identity, holds every write made
before an error, and costs nothing to pass in or out.
"""
