# Makes the tests wait for a browser.
.PHONY: browser

test: browser

browser:
	command -v chromium >/dev/null || \
		(apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core) >/dev/null
