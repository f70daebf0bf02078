description: The diffusion paper's masking, kernels and hypergraphs, by the restorer's error at held-out sites
base: restorer
grid:
  Variant:
    guided, PPR, graph: {}
    random masking: {objective.guidance: 0}
    random walk: {graph.kernel: random_walk}
    heat: {graph.kernel: heat}
    hypergraph: {graph.structure: hypergraph}
