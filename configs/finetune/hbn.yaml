# The Healthy Brain Network's consensus diagnoses. Depression counts in any of the ten, and a control has none.
description: Depression in HBN
label:
  name: major depression
  column: ["Diagnosis_ClinicianConsensus,DX_01", "ConsensusDx,DX_01", DX_01]
  also: ["*DX_0[2-9]", "*DX_10"]
  classes: [control, MDD]
  positive: MDD
  others: leave_out
coding:
  "Diagnosis_ClinicianConsensus,DX_01": &diagnoses {No Diagnosis Given: control, Major Depressive Disorder: MDD}
  "ConsensusDx,DX_01": *diagnoses
  DX_01: *diagnoses
  "Basic_Demos,Sex": {0: M, 1: F}
columns:
  site: ["MRI_Track,Scan_Location", Scan_Location, site]
