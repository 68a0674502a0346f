"""The only package that touches private torch API, so a new torch version changes only this one."""
