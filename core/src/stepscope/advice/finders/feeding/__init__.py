"""The findings on feeding the device: its data, the host's waits for it, and its launches."""
