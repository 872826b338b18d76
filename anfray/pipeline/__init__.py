"""Pipelines: a YAML file that names inputs, stages of plain Python, and outputs. docs/pipelines.md has the format.

files -> document (YAML with its lines) -> overrides (--set) -> model (validation) -> stages and functions -> link.
inputs, tables and numerals read the data, outputs writes it, and pipeline puts the steps together.
"""
