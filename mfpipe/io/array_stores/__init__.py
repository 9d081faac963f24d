"""What reading HDF5, Zarr and AnnData takes."""
