"""The stages that methods share, from the input to the neighbour graph and from coordinates to the result.

A fit goes through `input`, `neighbors` and `graph`, then one of `mds`, `spectral`, `layout` and `neural`, and then
`placement`. `quality` judges it. What only one method does, such as LLE's weights, is in `mfpipe.methods`.
"""
