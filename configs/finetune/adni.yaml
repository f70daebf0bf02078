# ADNIMERGE (DX), the diagnostic summary (DIAGNOSIS) or an image search's export (Group).
# Mild cognitive impairment is left out; to study it, set label.classes=[control,MCI] label.positive=MCI.
description: Alzheimer's disease in ADNI
label:
  column: [DX, DIAGNOSIS, Group, Research Group]
  classes: [control, AD]
  positive: AD
coding:
  DX: {CN: control, NL: control, MCI: MCI, Dementia: AD}
  DIAGNOSIS: {1: control, 2: MCI, 3: AD, CN: control}
  Group: &groups {CN: control, SMC: SMC, EMCI: MCI, LMCI: MCI, MCI: MCI}
  Research Group: *groups
columns:
  site: [SITE, SITEID]
  sex: [PTGENDER, sex]
  visit: [visit, session, VISCODE]
unit: visit
