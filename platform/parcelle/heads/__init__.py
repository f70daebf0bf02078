"""From a scan's features to a label: ridge, priors, fine-tuning, calibration and statuses."""
