# yaml-language-server: $schema=pipeline.schema.json
# Trains on two shards that never leave their nodes. Run it on a node of a Ray cluster, or anywhere with --ray local.
version: 1
runtime:
  ray: auto
  devices: [CPU, CPU]  # To choose a node, name one of its Ray resources: {kind: CPU, resources: {north: 1}}.
  checkpoints: out/checkpoints
inputs:
  north: {file: data/north.csv, device: "CPU:0"}
  south: {file: data/south.csv, device: "CPU:1"}
  rate: 0.5
  steps: 200
stages:
  - name: fit
    call: classifier.py:fit
    args: [north, south, rate, steps]
    returns: [weights]
  - name: score north
    call: classifier.py:chances
    target: CPU:0
    args: [north, weights]
    returns: [north_chances]
  - name: score south
    call: classifier.py:chances
    target: CPU:1
    args: [south, weights]
    returns: [south_chances]
outputs:
  weights: out/weights.json
  north_chances: {file: out/north_chances.npy, device: "CPU:0"}
  south_chances: {file: out/south_chances.npy, device: "CPU:1"}
