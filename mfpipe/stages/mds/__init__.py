"""Landmark MDS and Nyström's extension, for Isomap and classical MDS."""
