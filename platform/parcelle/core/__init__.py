"""What every package shares: settings, errors, storage, outputs, the cache, parallel work and progress."""
