"""The module of `MASK_FORMAT`, which has no codec functions: `io.masks` reads and writes masks."""
