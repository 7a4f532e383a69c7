"""Language models: their files, their text, and the loop that generates it."""
