# ADNIMERGE (DX), the diagnostic summary (DIAGNOSIS; in older downloads also DXCHANGE and DXCURREN, by phase), or
# an image search's export (Group, which is the diagnosis at enrolment).
# Mild cognitive impairment is left out; to study it, set label.classes=[control,MCI] label.positive=MCI.
description: Alzheimer's disease in ADNI
label:
  name: Alzheimer's disease
  column: [DX, DIAGNOSIS, DXCHANGE, DXCURREN, Group, Research Group]
  also: [DXCHANGE, DXCURREN]
  classes: [control, AD]
  positive: AD
coding:
  DX: &words
    CN: control
    NL: control
    MCI: MCI
    EMCI: MCI
    LMCI: MCI
    SMC: SMC
    Dementia: AD
    NL to MCI: MCI
    NL to Dementia: AD
    MCI to NL: control
    MCI to Dementia: AD
    Dementia to MCI: MCI
  DIAGNOSIS: &numbers {<<: *words, 1: control, 2: MCI, 3: AD}
  DXCURREN: *numbers
  DXCHANGE: {1: control, 2: MCI, 3: AD, 4: MCI, 5: AD, 6: AD, 7: control, 8: MCI, 9: control}
  Group: &groups {<<: *words, Patient: null}
  Research Group: *groups
  PTGENDER: {1: Male, 2: Female}
missing: ["", n/a, na, nan, -1, -4]
unit: visit
