# The keys that settle how a table is read. Never edit this file.
version: 1
inputs:
  sales: {file: sales.csv, header_lines: 1, thousands: ",", missing: [ND], skip_empty_rows: true}
stages:
  - {name: total, call: "numpy:nansum", args: sales, returns: total}
outputs:
  total: out/total.json
