"""fMRIPrep's images as a source of scans: `atlases` to apply, `runs` to find, and `series` to extract."""
