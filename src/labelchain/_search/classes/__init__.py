"""The back ends for multi-class targets, in which a node has a child for each class."""
