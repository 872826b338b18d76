# What the chart runs when it is given no files: two slow series for pi, side by side on two CPU devices.
version: 1
inputs:
  terms: 20000000000 # About a minute's work, so that there is something to scrape.
stages:
  - {name: leibniz, call: "series.py:leibniz", target: "CPU:0", args: [terms], returns: [leibniz]}
  - {name: basel, call: "series.py:basel", target: "CPU:1", args: [terms], returns: [basel]}
outputs:
  leibniz: out/leibniz.json
  basel: out/basel.json
