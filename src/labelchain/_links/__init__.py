"""The links of a chain: linear ones, any scikit-learn classifier, and links under a hierarchy."""
