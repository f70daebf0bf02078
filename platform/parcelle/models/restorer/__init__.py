"""The restorer: a masked autoencoder that fills in regions, steadies short scans and changes atlases."""
