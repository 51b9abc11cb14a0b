"""From a distribution over label sets to the best prediction for a loss."""
