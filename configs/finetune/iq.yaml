description: IQ from connectivity
label:
  name: IQ
  column: [iq, FIQ, FSIQ, Full4 IQ]
  task: regression
