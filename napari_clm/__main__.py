"""`python -m napari_clm` is the `napari-clm` command."""

from napari_clm.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
