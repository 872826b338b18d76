"""ANF graphs: types, nodes, the manager that edits them, patterns, printing and the verifier."""
