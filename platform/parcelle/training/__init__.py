"""The one training loop, its plan, its engines and its checkpoints."""
