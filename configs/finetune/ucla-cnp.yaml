# The UCLA Consortium for Neuropsychiatric Phenomics's participants.tsv (OpenNeuro ds000030).
# Schizophrenia and ADHD are left out; to study one, change label.classes and label.positive.
description: Bipolar disorder in UCLA CNP
label:
  name: bipolar disorder
  column: diagnosis
  classes: [control, bipolar]
  positive: bipolar
coding:
  diagnosis: {BIPOLAR: bipolar, SCHZ: schizophrenia, ADHD: ADHD}
columns:
  site: [ScannerSerialNumber, site]
