# Every key and form of version 1. Never edit this file: whatever changes, it must run and give the same outputs.
version: 1
runtime:
  ray: none
  devices:
    - CPU
    - {kind: CPU, cores: 1}
    - Ascend
  remap: {GPU: CPU}
  checkpoints: out/checkpoints
  metrics_port: 0
  metrics_host: 127.0.0.1
  metrics_file: out/run.prom
inputs:
  readings: {file: readings.csv, dtype: float32, decimal: ","}
  offsets: {file: offsets.tsv}
  options: {file: options.json}
  matrix: {file: "${BINARY_FILES}/matrix.npy", device: "CPU:1"}
  first: {file: "${BINARY_FILES}/first.npz"}
  second: {file: "${BINARY_FILES}/second.safetensors"}
  vector: [1.0, 2, 3]
  rounds: 2
  rate: 5e-1
  negate: true
  label: no
  limit: null
stages:
  - name: total
    call: numpy:sum
    args: scaled
    returns: total
  - &scale
    name: scale
    call: steps.py:scale
    target: ascend
    args: {values: readings, factor: rate}
    returns: [scaled]
  - <<: *scale
    name: scale on a remapped device
    target: GPU:1
    args: [matrix, rate]
    returns: [halved]
  - name: saved
    call: ${BINARY_FILES}/add.anfray
    args: [vector, offsets]
    returns: [shifted]
  - name: repeat
    call: steps.py:repeat
    target: CPU
    args: [shifted, rounds, negate, limit, options]
    returns: [repeated, count]
  - name: merge
    call: steps.py:merge
    args: [first, second]
    returns: [merged, sums]
  - name: announce
    call: steps.py:announce
    args: [label]
outputs:
  total: out/total.json
  scaled: out/scaled.csv
  halved: {file: out/halved.npy, device: "CPU:1"}
  repeated: {file: out/repeated.tsv}
  count: out/count.json
  merged: out/merged.npz
  sums: out/sums.safetensors
