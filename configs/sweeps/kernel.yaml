description: Diffusion kernels (the diffusion paper's Table 4)
base: gmae
grid:
  Kernel:
    random walk: {graph.kernel: random_walk}
    PPR: {graph.kernel: ppr}
    heat: {graph.kernel: heat}
