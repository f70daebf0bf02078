"""A labelled study: its recipe, labels, confounds and folds."""
