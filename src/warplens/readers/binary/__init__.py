"""Cubins, fatbins and the host files that hold them, and PTX, which becomes a cubin."""
