input: {features: tangent}
model: {diffuse_input: false, readout: regions}
gmae: {diffuse_latents: false}
