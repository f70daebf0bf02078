"""The networks. Each family has a folder with its configs, encoders and losses; what they share is beside those."""
