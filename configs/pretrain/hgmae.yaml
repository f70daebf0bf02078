# The same as gmae, on hypergraphs.
graph: {structure: hypergraph}
objective: {kind: gmae}
