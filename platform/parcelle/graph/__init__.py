"""Graph structures, diffusion kernels and augmentation, on dense batched tensors."""
