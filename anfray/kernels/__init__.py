"""From the sunk form to machine form: views become arithmetic, array work fuses into loop nests, buffers are planned.

The CPU and GPU backends both render the result.
"""
