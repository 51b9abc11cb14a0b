"""The model file. docs/model-file.md describes its format."""
