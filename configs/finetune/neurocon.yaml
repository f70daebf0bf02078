description: Parkinson's disease in NEUROCON
label:
  name: Parkinson's disease
  column: [diagnosis, group]
  classes: [control, PD]
  positive: PD
coding:
  diagnosis: &groups {patient: PD, parkinson: PD, parkinsons: PD, "parkinson's": PD}
  group: *groups
