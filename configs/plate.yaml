# yaml-language-server: $schema=pipeline.schema.json
# Two simulations at once, each a loop on a device actor of its own, and then their difference.
version: 1
runtime:
  ray: local
  devices: [CPU, CPU]
inputs:
  summer_edges: {file: data/summer.csv}
  winter_edges: {file: data/winter.csv}
  size: 200
  tol: 5e-3
stages:
  - name: summer
    call: plate.py:settle
    target: CPU:0
    args: [summer_edges, size, tol]
    returns: [summer, summer_steps]
  - name: winter
    call: plate.py:settle
    target: CPU:1
    args: [winter_edges, size, tol]
    returns: [winter, winter_steps]
  - name: compare
    call: plate.py:compare
    target: CPU:0
    args: [summer, winter]
    returns: [gap, mean_gap]
outputs:
  gap: out/gap.npy
  mean_gap: out/mean_gap.json
  summer_steps: out/summer_steps.json
  winter_steps: out/winter_steps.json
