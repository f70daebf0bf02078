description: Where the masked autoencoder diffuses (the diffusion paper's Eq. 24, 26 and 29)
base: gmae
settings: {model.diffuse_input: false, gmae.diffuse_latents: false, gmae.diffuse_target: false}
grid:
  Diffused:
    nothing: {}
    input: {model.diffuse_input: true}
    latents: {gmae.diffuse_latents: true}
    edge target: {gmae.diffuse_target: true}
    all three: {model.diffuse_input: true, gmae.diffuse_latents: true, gmae.diffuse_target: true}
