# On GCL, since GMAE's loss never passes through the readout.
description: Readouts (the diffusion paper's Table 9), and one that keeps regions apart
base: gcl
grid:
  Readout:
    mean: {model.readout: mean}
    max: {model.readout: max}
    attention: {model.readout: attention}
    diffusion: {model.readout: diffusion}
    regions: {model.readout: regions}
