"""The views of the training rows, each fitted when a scorer first asks for it."""

from labelchain._base.clock import OutOfTime
from labelchain._base.errors import InputError
from labelchain._base.types import Matrix, Table
from labelchain._features.characters import CharacterGrams
from labelchain._features.embedding import Embedding
from labelchain._features.views import TextView, View, fit_main_view, joined_texts, text_columns
from labelchain._scorers.kinds import StackOptions

# Beside these there is always "columns". A scorer that reads "text" gets the texts as they are.
NEEDS = {
    "embedding": "an embedding model",
    "characters": "a column of text",
    "text": "a column of text",
}


class Readings:
    """`views` and their `matrices`, by name."""

    def __init__(self, X: Table, options: StackOptions, n_threads: int) -> None:
        self._X, self._n_threads = X, n_threads
        self.views: dict[str, View] = {"columns": fit_main_view(X)}
        self.matrices: dict[str, Matrix] = {}
        self._too_slow = set[str]()
        self._texts, self.embedding = text_columns(self.views["columns"]), None
        if options.embedding is not None:
            if not self._texts:
                raise InputError("An embedding model needs a column of text, and there is none.")
            self.embedding = Embedding.fetch(options.embedding, tunable=options.tunes)

    def has(self, view: str) -> bool:
        return view == "columns" or bool(self.embedding if view == "embedding" else self._texts)

    def matrix(self, view: str) -> Matrix:
        """A view that ran out of time once is not tried again."""
        if view in self._too_slow:
            raise OutOfTime
        if view not in self.matrices:
            self._too_slow.add(view)
            if view != "columns":
                self.views[view] = TextView(self._texts, self._encoder(view))
            self.matrices[view] = self.views[view].transform(self._X, self._n_threads)
            self._too_slow.remove(view)
        return self.matrices[view]

    def _encoder(self, view: str) -> CharacterGrams | Embedding | None:
        if view == "characters":
            return CharacterGrams.fit(joined_texts(self._X, self._texts), self._n_threads)
        return self.embedding if view == "embedding" else None
