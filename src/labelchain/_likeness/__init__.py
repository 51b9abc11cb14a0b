"""How rows resemble each other: copies, rows unlike the training rows, and repeats of them."""
