"""One adapter a peer. All but scikit-learn run as scripts in an environment of their own."""
