"""The report and the diff as one HTML file each, which needs no server and no network."""
