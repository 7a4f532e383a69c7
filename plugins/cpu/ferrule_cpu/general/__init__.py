"""Lowerings for every kind and dtype that has no tuned kernel. Importing a module registers its rules."""
