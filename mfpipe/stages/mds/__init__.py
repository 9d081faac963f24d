"""Landmark MDS and Nyström's extension, for Isomap and classical MDS.

The Nyström extension of Laplacian eigenmaps and diffusion maps is in `mfpipe.stages.spectral.heat_kernel`.
"""
