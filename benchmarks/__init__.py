"""Ferrule's benchmarks, and the models and peer engines that the tests share with them."""
