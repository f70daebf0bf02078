description: Graphs against hypergraphs, with and without diffusion, on each atlas (the diffusion paper's Figure 3)
by_atlas: true
grid:
  Model:
    graph: {base: braingfm}
    graph with diffusion: {base: braingfm-diff}
    hypergraph: {base: brain-hypergfm}
    hypergraph with diffusion: {base: brain-hypergfm-diff}
  Objective:
    GCL: {objective.kind: gcl}
    GMAE: {objective.kind: gmae}
