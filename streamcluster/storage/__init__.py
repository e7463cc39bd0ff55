"""Atomic, versioned writes, on local disks and object stores."""
