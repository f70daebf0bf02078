"""From a scan's features to a label. Read the modules in this order.

The parts: `linear_score`, `calibration`, `ridge` and `feature_sets`.
Fitting them on labels: `method`, `priors`, `probe`, `adaptation`, `tuning` and `blend`.
What is saved: `head`, which `building` makes from a fit, and `pooled_heads` from several cohorts.
Using a head on new scans: `sites`, `damage`, `scoring`, `status` and `site_calibration`.
"""
