# yaml-language-server: $schema=pipeline.schema.json
# Prepares a matrix on the CPU, and runs the whole loop as one task list on the simulated Ascend.
version: 1
runtime:
  ray: none
  devices: [CPU, Ascend]
inputs:
  links: {file: data/links.csv, dtype: int64}
  pages: 8
  damping: 0.85
  tol: 1e-6
stages:
  - name: prepare
    call: pagerank.py:transitions
    target: CPU
    args: [links, pages]
    returns: [chances, start]
  - name: iterate
    call: pagerank.py:iterate
    target: Ascend
    args: [chances, start, damping, tol]
    returns: [rank, steps]
  - name: choose
    call: pagerank.py:top_page
    target: CPU
    args: [rank]
    returns: [top_page]
outputs:
  rank: out/rank.csv
  steps: out/rank_steps.json
  top_page: out/top_page.json
