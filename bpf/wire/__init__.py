"""Wire formats, as docs/wire-formats.md describes them. Nothing here does I/O."""
