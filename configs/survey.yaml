# A folder of tables, a Zarr field and a report. Run it twice: the second run skips `fit`.
# It needs pandas, matplotlib and anfray[zarr].
version: 1
runtime: {devices: [CPU, CPU]}
inputs:
  days: {files: data/days/*.csv, columns: [east, north]} # A list, sorted by name.
  field: {file: data/field.zarr, key: u, device: "CPU:*"} # Each device reads its own rows.
  rates: [0.1, 0.2]
stages:
  - {name: fit, call: "model.py:fit", each: days, args: [days], returns: [fits], cache: true}
  - {name: relax, call: "model.py:relax", target: "CPU:*", args: [field, rates], returns: [settled]}
  - {name: draw, call: "report.py:draw", args: [fits]} # pandas and matplotlib: any Python.
outputs:
  fits: out/{name}.npy # One file for each item: {name} is its file's stem, {index} its position.
  settled: {file: out/settled.zarr, device: "CPU:*"}
