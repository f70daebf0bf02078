"""The settings of the geometry paper's autoencoder."""

from parcelle.config.loading import Section


class AutoencoderConfig(Section):
    pass
