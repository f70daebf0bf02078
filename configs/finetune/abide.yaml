# ABIDE I and II: their own phenotype tables, or any with a `diagnosis` column.
description: Autism in ABIDE
label:
  name: autism
  column: [diagnosis, DX_GROUP]
  classes: [control, ASD]
  positive: ASD
coding:
  DX_GROUP: {1: ASD, 2: control, autism: ASD}
  diagnosis: {autism: ASD, TC: control, TD: control}
  SEX: {1: M, 2: F}
