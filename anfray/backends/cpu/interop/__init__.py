"""Native code that works on Python's own objects through the C API, with the GIL but without the interpreter."""
