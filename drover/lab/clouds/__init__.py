"""Emulators of the four clouds, which the real SDKs call on loopback. Read `state.py` first, for the machines.
`emulator.py` serves one cloud, and each subfolder translates one cloud's API into changes to that state."""
