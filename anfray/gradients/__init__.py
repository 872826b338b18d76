"""Reverse-mode gradients, as a transformation of the IR. docs/internals/gradients.md describes the method.

The front end leaves `markers` around the code to differentiate. `expand` replaces them with ordinary operations and
control flow, so no later step knows of gradients, and a gradient can be differentiated again.
"""
