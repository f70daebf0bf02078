"""The only code that imports MLflow, and only once it is needed: that takes seconds."""
