"""ANF graphs: types, nodes, what an operation declares, building them, their users, printing and the verifier."""
