# Copy this file, change it, and give its path to `parcelle finetune`.
# Only `label` is needed. Any key can also be set on the command line, as in folds.count=10.
description: My study            # The report's title.

label:
  name: my disorder              # Change it. A model's heads count as heads for this label only if they have this name.
  column: diagnosis              # Case and punctuation are ignored. With a list, the first that the scans have is used.
  also: []                       # Columns of further diagnoses, such as ["dx_[2-5]"]. The positive class counts in any.
  task: classification           # Or regression, which needs no classes.
  classes: [control, patient]    # Leave it out to use every value in the column.
  positive: patient              # Needed for two classes.
  others: refuse                 # Or leave_out: what to do with any other label.

coding: {}                       # What codes mean, by column: {diagnosis: {0: control, 1: patient, 9: null}}
coding_beside: {}                # Codes for cohorts that have a certain column: {DX_GROUP: {SEX: {1: M, 2: F}}}
missing: ["", n/a, na, nan, -999, -9999, Do not know, Prefer not to answer]

columns:                         # A single name must exist. Of a list, the first that exists is used, if any.
  site: [site]                   # In a list, these names stand for all the usual names of their kind.
  scanner: [scanner]             # Every column of scanners, hospitals and the like is a confound.
  age: [age]
  sex: [sex]
  motion: [motion]
  family: [family]               # Relatives share a fold.
  visit: [visit]

unit: person                     # What has one label and gets one score: person, visit or scan.
mode: probe                      # probe (frozen encoder), full (fine-tune it all) or scratch (random weights).
linear_start: true               # Start at tangent ridge, and add the network as far as held-out people support.
prior: true                      # Use the model's heads from other cohorts.
architecture: transformer        # The config for mode scratch, when there is no --model.
embeddings: {}                   # Other models' embeddings, to score on the same folds: {BrainLM: brainlm.parquet}
seed: 0

data:
  atlases: null                  # Such as [cc200].
  where: null                    # Such as "motion < 0.3".

folds:
  protocol: stratified           # Or site, to leave one site out at a time.
  count: 5
  repeats: 3
  column: null                   # Your own folds, in place of the above.

confounds:
  extra: []                      # Columns to treat like age, sex, site and motion.
  regress: false                 # Take confounds out of the features, in each training fold. Probes only.

train:                           # Modes full and scratch.
  epochs: 20
  batch_size: 16
  learning_rate: null            # The model's own: 0.001 for all but BrainNetTF.
  weight_decay: 0.01
  patience: 10
  validation: 0.2                # The share of training people who choose the epoch.
  refit: true                    # Then train again on all of them.

adaptation:                      # Fitting layers for an atlas that the model has never seen.
  steps: 40
  batch_size: 16
  learning_rate: 0.001

report:
  permutations: 2000             # Shuffles of the labels in the test of chance, up to 10000.
  label_counts: []               # Such as [25, 50, 100], for a curve of score against labels.
  region_names: {}               # By atlas, its label file: {ho: ho_labels.csv}
