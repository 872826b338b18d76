# yaml-language-server: $schema=pipeline.schema.json
# Solves a @ x = b. There is no `runtime`, so it runs in this process.
version: 1
inputs:
  a: {file: data/a.npy}
  b: {file: data/b.csv}
  tol: 1e-8
stages:
  - name: solve
    call: solver.py:conjugate_gradient
    target: CPU
    args: [a, b, tol]
    returns: [x, steps]
  - name: verify
    call: solver.py:residual
    args: {matrix: a, rhs: b, solution: x}
    returns: [residual]
outputs:
  x: out/x.npy
  steps: out/steps.json
  residual: out/residual.json
