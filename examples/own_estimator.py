"""Score your own scikit-learn pipeline beside parcelle's linear model, from arrays, with no pretraining.

It runs as a script, or as a notebook in an editor that reads `# %%` cells. The scans here are synthetic: put your own
in `series` and `table`.
"""

# %% A time × region array for each scan, and a table with a row for each.
from tempfile import TemporaryDirectory

from nilearn.connectome import ConnectivityMeasure
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import parcelle

with TemporaryDirectory() as folder:
    corpus = parcelle.synth(f"{folder}/corpus", 80, atlases=["ho"], effect=2)
    series = [corpus.series(scan) for scan in corpus.scans["scan"]]
    table = corpus.scans[["subject", "diagnosis", "age", "sex", "site"]]

# %% The pipeline is cloned for each fold. No fold splits a person, and nothing is written.
pipeline = make_pipeline(
    ConnectivityMeasure(kind="correlation", vectorize=True, discard_diagonal=True), LogisticRegression()
)
recipe = {"label": {"column": "diagnosis", "positive": "patient"}, "folds": {"repeats": 1}}
result = parcelle.finetune(recipe, data=series, atlas="ho", phenotypes=table, methods={"mine": pipeline})
print(result)

# %% The scores, and the paired differences with their 95% intervals.
print(result.scores[["auc", "balanced_accuracy"]])
print(result.comparisons()[["method", "against", "difference", "low", "high", "outcome"]])

# %% The report's figures are matplotlib's, so `.savefig` saves one.
result.plot_scores()

# %%
result.plot_pattern()

# %% `result.model` was fitted on everyone. It predicts for new scans, and knows these as its own training people.
print(result.model.predict(series[:3])[["status", "reason"]])
