# yaml-language-server: $schema=pipeline.schema.json
# The leading eigenvector of a matrix whose halves lie on a GPU and on the simulated Ascend: one loop, three targets.
version: 1
runtime:
  ray: local
  remap: {GPU: CPU}  # So that it runs anywhere. With a card, delete this line.
inputs:
  top: {file: data/top.csv, dtype: float32}
  bottom: {file: data/bottom.csv, dtype: float32}
  tol: 1e-6
stages:
  - name: iterate
    call: eigen.py:iterate
    args: [top, bottom, tol]
    returns: [vector, value]
  - name: sharpen
    call: eigen.py:sharpen
    target: Ascend
    args: [vector]
    returns: [leaders]
outputs:
  value: out/eigenvalue.json
  vector: out/eigenvector.csv
  leaders: out/leaders.csv
