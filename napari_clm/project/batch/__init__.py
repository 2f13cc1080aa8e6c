"""Resumable batch prediction, on local threads or on a Dask cluster."""
