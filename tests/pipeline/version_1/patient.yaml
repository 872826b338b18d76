# The wait for a device. Never edit this file.
version: 1
runtime: {ray: none, start_timeout: 900}
inputs:
  x: 2
stages:
  - {name: scale, call: "steps.py:scale", args: [x, x], returns: y}
outputs:
  y: out/y.json
