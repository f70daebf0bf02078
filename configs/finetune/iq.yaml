description: IQ from connectivity
label:
  column: [iq, FIQ, FSIQ, Full4 IQ]
  task: regression
