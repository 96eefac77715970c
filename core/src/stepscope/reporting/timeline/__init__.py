"""The timeline: which events it has, how they fit the page, and the data that it draws."""
