"""The time to tag one ticket, from a dict to the names of its labels."""

from functools import partial
from pathlib import Path

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import labelchain as lc
from benchmarks.harness import Rows, medians, require, seconds, times

EXAMPLES = Path(__file__).parent.parent / "examples"


def one_ticket() -> Rows:
    """scikit-learn is handed its input ready made, and is not asked for names."""
    data = lc.read_dataset(EXAMPLES / "tickets.csv", tags="tags")
    frame = pd.read_csv(EXAMPLES / "new_tickets.csv")[:1]
    (ticket,) = frame.to_dict("records")
    Y, Chain = pd.DataFrame(data.Y, columns=data.label_names), lc.ProbabilisticClassifierChain
    models = {"logistic": Chain(transformer=lc.TableFeatures()), "auto": Chain(lc.AutoLinks())}
    for ours in models.values():
        expected = Y.columns[ours.fit(data.X, Y).predict(frame)[0] == 1].tolist()
        require(ours.predict_tags(ticket) == expected, "predict_tags and predict")
    columns = make_column_transformer(
        (TfidfVectorizer(), "message"),
        (OneHotEncoder(), ["plan"]),
        (StandardScaler(), ["earlier_tickets"]),
    )
    for name, features, X, row in [
        ("the text alone", TfidfVectorizer(), data.X["message"], [ticket["message"]]),
        ("all three columns", columns, data.X, frame[data.feature_names]),
    ]:
        theirs = make_pipeline(features, OneVsRestClassifier(LogisticRegression())).fit(X, data.Y)
        tagging = [partial(ours.predict_tags, ticket) for ours in models.values()]
        slow, *fast = medians(partial(theirs.predict, row), *tagging)
        yield {"scikit-learn reads": name, "scikit-learn": seconds(slow)} | {
            learner: f"{seconds(own)}, {times(slow / own)}"
            for learner, own in zip(models, fast, strict=True)
        }
