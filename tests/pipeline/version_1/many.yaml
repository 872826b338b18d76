# The keys for many files, named columns and cached stages. Never edit this file.
version: 1
inputs:
  visits: {files: visits_*.csv, columns: [COUNT, cost]}
  scale: {file: "${BINARY_FILES}/scales.npz", key: double}
stages:
  - {name: weigh, call: "numpy:dot", each: visits, args: [visits, scale], returns: costs, cache: true, depends: sales.csv}
outputs:
  costs: "out/{index}-{name}.json"
