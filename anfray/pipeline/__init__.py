"""Pipelines: a YAML file that names inputs, stages of plain Python, and outputs. See docs/reference/pipelines.md.

files -> document (YAML with its lines) -> overrides (--set) -> model (validation) -> stages and functions -> link.
inputs, array_files, tables and numerals read the data, in the driver or on_devices; outputs writes it; runtime_section
opens the runtime; and pipeline puts the steps together.
"""
