"""Stacks of dense matrices: products, Cholesky factors and what follows from them."""
